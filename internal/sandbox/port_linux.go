package sandbox

import (
	"fmt"
	"net/netip"
	"os"
	"syscall"
)

// reservePort binds a socket and never listens on it. Connections to the port are refused and
// the kernel assigns it to nobody else, yet a child that asks for it by number can listen there.
// So the port stays ours before the child starts and while it is down.
func reservePort() (reservedPort, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return reservedPort{}, err
	}
	socket := os.NewFile(uintptr(fd), "reserved port")
	number, err := bindAnyPort(fd)
	if err != nil {
		socket.Close()
		return reservedPort{}, err
	}
	return reservedPort{number: number, hold: socket}, nil
}

func bindAnyPort(fd int) (int, error) {
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: netip.MustParseAddr(loopback).As4()}); err != nil {
		return 0, err
	}
	// Set after the bind, so that we share the port with the child but not with an earlier socket.
	if err := syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1); err != nil {
		return 0, err
	}
	address, err := syscall.Getsockname(fd)
	if err != nil {
		return 0, err
	}
	inet, ok := address.(*syscall.SockaddrInet4)
	if !ok {
		return 0, fmt.Errorf("an IPv4 socket has a %T address", address)
	}
	return inet.Port, nil
}
