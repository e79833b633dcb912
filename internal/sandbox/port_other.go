//go:build !linux

package sandbox

import "net"

// reservePort returns a port that is free now. These kernels cannot hold it for a child, but
// they hand out ports in rotation, so it is unlikely to be taken soon.
func reservePort() (reservedPort, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(loopback)})
	if err != nil {
		return reservedPort{}, err
	}
	defer listener.Close()
	address, err := net.ResolveTCPAddr("tcp4", listener.Addr().String())
	if err != nil {
		return reservedPort{}, err
	}
	return reservedPort{number: address.Port}, nil
}
