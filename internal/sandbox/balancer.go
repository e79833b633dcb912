package sandbox

import (
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
)

// A Balancer gives each new TCP connection to the next of some servers that accepts it, as a
// load balancer does before its health checks have noticed anything.
type Balancer struct {
	listener net.Listener
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// StartBalancer balances the servers of some configurations, starting with the first.
func StartBalancer(ctx context.Context, servers ...*rest.Config) (*Balancer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return nil, err
	}
	b := &Balancer{listener: listener}
	ctx, b.stop = context.WithCancel(context.WithoutCancel(ctx))
	b.running.Go(func() {
		for turn := 0; ; turn = (turn + 1) % len(servers) {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			inOrder := slices.Concat(servers[turn:], servers[:turn])
			b.running.Go(func() { carry(ctx, near, inOrder) })
		}
	})
	return b, nil
}

// carry joins a connection to the first server that accepts one, until either side ends.
func carry(ctx context.Context, near net.Conn, servers []*rest.Config) {
	defer near.Close()
	for _, server := range servers {
		far, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimPrefix(server.Host, "https://"))
		if err != nil {
			continue
		}
		ctx, ended := context.WithCancel(ctx)
		var copying sync.WaitGroup
		for to, from := range map[net.Conn]net.Conn{near: far, far: near} {
			copying.Go(func() {
				defer ended()
				_, _ = io.Copy(to, from)
			})
		}
		<-ctx.Done()
		ended()
		_, _ = near.Close(), far.Close()
		copying.Wait()
		return
	}
}

// Address returns the balancer's host and port.
func (b *Balancer) Address() string { return b.listener.Addr().String() }

// ConfigFor returns a copy of a caller's configuration that points at the balancer.
func (b *Balancer) ConfigFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host = "https://" + b.Address()
	return config
}

// Stop closes the port and every connection.
func (b *Balancer) Stop() {
	_ = b.listener.Close()
	b.stop()
	b.running.Wait()
}
