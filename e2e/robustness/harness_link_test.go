package robustness

import (
	"bytes"
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

// A condition is how a link behaves. The zero value is healthy.
type condition struct {
	cut     bool // connections are reset, and new ones too
	stalled bool // connections stay open and nothing moves; nothing is lost either
	delay   time.Duration
}

// A link is a TCP proxy on loopback between one gateway and kube-apiserver.
type link struct {
	url, target string
	running     sync.WaitGroup

	mu        sync.Mutex // guards the fields below
	condition condition
	changed   chan struct{}   // closed when the condition is replaced
	conns     context.Context // ends to reset the connections that are open
	sever     context.CancelFunc
}

func startLink(t *testing.T, targetURL string) *link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := &link{url: "https://" + listener.Addr().String(), target: strings.TrimPrefix(targetURL, "https://"), changed: make(chan struct{})}
	l.conns, l.sever = context.WithCancel(context.Background())
	l.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.carry(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.set(condition{cut: true})
		l.running.Wait()
	})
	return l
}

func (l *link) set(c condition) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.cut {
		l.sever()
	} else if l.condition.cut {
		l.conns, l.sever = context.WithCancel(context.Background())
	}
	l.condition = c
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *link) heal() { l.set(condition{}) }

// reset breaks the open connections, losing what is in flight, and heals the link.
func (l *link) reset() {
	l.set(condition{cut: true})
	l.heal()
}

func (l *link) carry(near net.Conn) {
	defer near.Close()
	l.mu.Lock()
	ctx, cancel := context.WithCancel(l.conns)
	l.mu.Unlock()
	defer cancel()

	far, err := new(net.Dialer).DialContext(ctx, "tcp", l.target)
	if err == nil {
		defer far.Close()
		l.running.Go(func() { l.copy(ctx, cancel, near, far) })
		l.running.Go(func() { l.copy(ctx, cancel, far, near) })
		<-ctx.Done()
	}
	if tcp, ok := near.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0) // so that Close resets it
	}
}

// copy moves bytes one way, and calls done when it can move no more. It reads ahead,
// so that a delay does not limit throughput.
func (l *link) copy(ctx context.Context, done func(), to, from net.Conn) {
	defer done()
	type chunk struct {
		data []byte
		at   time.Time
	}
	chunks := make(chan chunk, 4096)
	l.running.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			select {
			case chunks <- chunk{bytes.Clone(buffer[:n]), time.Now()}:
			case <-ctx.Done():
				return
			}
		}
	})
	for c := range chunks {
		if !l.admit(ctx, c.at) {
			return
		}
		if _, err := to.Write(c.data); err != nil {
			return
		}
	}
}

// admit waits until bytes that were read at the given time may go on, and reports
// whether their connection is still open.
func (l *link) admit(ctx context.Context, read time.Time) bool {
	for ctx.Err() == nil {
		l.mu.Lock()
		c, changed := l.condition, l.changed
		l.mu.Unlock()

		var due <-chan time.Time
		if !c.stalled {
			left := c.delay - time.Since(read)
			if left <= 0 {
				return true
			}
			due = time.After(left)
		}
		select {
		case <-due:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
