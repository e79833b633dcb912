package sandbox

import (
	"io"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// A reservedPort is a loopback port for a child to listen on.
type reservedPort struct {
	number int
	hold   io.Closer // keeps the kernel from giving the port to others; nil where it cannot
}

func (p *reservedPort) url(scheme string) string {
	return scheme + "://" + net.JoinHostPort(loopback, strconv.Itoa(p.number))
}

func (p *reservedPort) release() {
	if p.hold != nil {
		p.hold.Close()
	}
}
