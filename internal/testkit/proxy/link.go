package proxy

import (
	"context"
	"net"
	"net/url"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// A Condition is how a Link behaves. The zero value is healthy.
type Condition struct {
	// Cut resets the open connections, and each new one as soon as it is made.
	Cut bool
	// Stalled keeps connections open, but moves nothing on them. Nothing is lost.
	Stalled bool
	// Delay is added in each direction, and does not limit throughput.
	Delay time.Duration
}

// A Link passes TCP connections on to a server, as a network that the test can break.
// Its methods may be called from any goroutine.
type Link struct {
	running sync.WaitGroup

	mu        sync.Mutex // guards the fields below
	target    string     // the server's host and port
	condition Condition
	changed   chan struct{} // closed when condition is replaced
	// conns is the context of new connections. Cancelling it resets them.
	conns       context.Context
	cancelConns context.CancelFunc
}

// StartLink runs a healthy link to the server of a configuration until the test ends.
// It returns a copy of that configuration that goes through the link.
func StartLink(t testing.TB, config *rest.Config) (*rest.Config, *Link) {
	t.Helper()
	address, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	l := &Link{target: address.Host, changed: make(chan struct{})}
	l.conns, l.cancelConns = context.WithCancel(context.WithoutCancel(t.Context()))
	l.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.carry(conn.(*net.TCPConn)) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.Set(Condition{Cut: true})
		l.running.Wait()
	})

	address.Host = listener.Addr().String()
	config = rest.CopyConfig(config)
	config.Host = address.String()
	return config, l
}

// Set replaces the condition, also for the connections that are open.
func (l *Link) Set(c Condition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Cut {
		l.resetLocked()
	}
	l.condition = c
	close(l.changed)
	l.changed = make(chan struct{})
}

// Heal makes the link healthy.
func (l *Link) Heal() { l.Set(Condition{}) }

// Reset resets the open connections, and loses what is in flight. The condition stays.
func (l *Link) Reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.resetLocked()
}

// SetTarget sends later connections to another host and port, as a load balancer would.
// Those that are open stay where they are until Reset.
func (l *Link) SetTarget(address string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.target = address
}

func (l *Link) resetLocked() {
	l.cancelConns()
	l.conns, l.cancelConns = context.WithCancel(context.Background())
}

// carry serves one connection of a client, until either side closes it or the link resets it.
func (l *Link) carry(near *net.TCPConn) {
	defer near.Close()
	l.mu.Lock()
	conns, target, cut := l.conns, l.target, l.condition.Cut
	l.mu.Unlock()
	if cut || l.relay(conns, near, target) != nil {
		_ = near.SetLinger(0) // so that Close sends a reset
	}
}

// relay returns nil if one side has closed the connection in order.
func (l *Link) relay(ctx context.Context, near net.Conn, target string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	far, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return err
	}
	defer far.Close()

	ended := make(chan error, 2)
	await := func(readAt time.Time) error { return l.await(ctx, readAt) }
	l.running.Go(func() { ended <- copyLate(ctx, far, near, await) })
	l.running.Go(func() { ended <- copyLate(ctx, near, far, await) })
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// await waits until the condition lets through bytes that were read at the given time.
// It returns an error if their connection has ended.
func (l *Link) await(ctx context.Context, readAt time.Time) error {
	for {
		l.mu.Lock()
		c, changed, err := l.condition, l.changed, ctx.Err()
		l.mu.Unlock()
		if err != nil {
			return err
		}

		var due <-chan time.Time
		if !c.Stalled {
			left := c.Delay - time.Since(readAt)
			if left <= 0 {
				return nil
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
}
