package upstream

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// pingInterval is how long a connection may be quiet before it is sent an HTTP/2 ping.
	pingInterval = time.Second
	// silentAfter is how long it may then stay quiet before new requests avoid it.
	silentAfter = 2500 * time.Millisecond
	// dialPatience is how long a request waits for a new connection if it has other lanes to try.
	dialPatience = time.Second
)

var errSlowDial = errors.New("the upstream is slow to accept a connection")

// A lane is a transport with connections of its own. In HTTP/2 that is usually one, so
// behind a load balancer a lane leads to one server.
type lane struct {
	transport http.RoundTripper

	mu      sync.Mutex // guards the fields below
	conns   map[*timedConn]struct{}
	used    bool // whether an answer has come since it last had no connection
	http2   bool // whether the last answer came over HTTP/2, so that a live connection is never quiet for long
	opening int  // requests that began while it was laneCold
	changes int  // counts the connections that it has lost or opened
}

// A laneState says how well a lane would serve a new request. A lower one is better.
type laneState int

const (
	laneLive    laneState = iota // it is connected to a server that answers
	laneCold                     // it has no connection
	laneOpening                  // a request is opening one
	laneSilent                   // its server does not answer
)

// A timedConn knows when its peer last sent anything.
type timedConn struct {
	net.Conn
	opened time.Time
	heard  atomic.Int64 // the time.Duration after opened; zero if it has sent nothing
	closed func()
}

func (c *timedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.heard.Store(int64(time.Since(c.opened)) + 1)
	}
	return n, err
}

func (c *timedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// newLane makes a transport from a configuration that has a Dial.
func newLane(config *rest.Config) (_ *lane, err error) {
	l := &lane{conns: map[*timedConn]struct{}{}}
	config, dial := rest.CopyConfig(config), config.Dial
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return l.track(conn), nil
	}
	l.transport, err = rest.TransportFor(config)
	return l, err
}

func (l *lane) track(conn net.Conn) net.Conn {
	timed := &timedConn{Conn: conn, opened: time.Now()}
	timed.closed = sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, timed)
		l.used = l.used && len(l.conns) > 0
		l.changes++
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns[timed] = struct{}{}
	l.changes++
	return timed
}

// silentFor returns the connections that should have been heard from within d. It requires l.mu.
func (l *lane) silentFor(d time.Duration) (silent []*timedConn) {
	for c := range l.conns {
		heard := time.Duration(c.heard.Load())
		if (l.http2 || heard == 0) && time.Since(c.opened)-heard > d {
			silent = append(silent, c)
		}
	}
	return silent
}

func (l *lane) state() laneState {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case len(l.silentFor(silentAfter)) > 0:
		return laneSilent
	case l.used:
		return laneLive
	case l.opening > 0:
		return laneOpening
	default:
		return laneCold
	}
}

// answersPings reports whether the lane's server is known to be running at this moment.
func (l *lane) answersPings() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.http2 && l.used && len(l.silentFor(silentAfter)) == 0
}

// server returns a number that changes whenever the lane may have come to lead to another
// server. In HTTP/1.1 any request may reach any server, so nothing can be said.
func (l *lane) server() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.http2 {
		return 0
	}
	return l.changes
}

// dropSilent closes the connections that have not been heard from for d.
func (l *lane) dropSilent(d time.Duration) {
	l.mu.Lock()
	silent := l.silentFor(d)
	l.mu.Unlock()
	for _, c := range silent {
		_ = c.Close()
	}
}

func (l *lane) dropAll() {
	l.mu.Lock()
	conns := slices.Collect(maps.Keys(l.conns))
	l.mu.Unlock()
	for _, c := range conns {
		_ = c.Close()
	}
}

// send makes one attempt at a request, and reports whether the server may have received it.
// If impatient is set, it gives up on a connection that is slow to open.
func (l *lane) send(req *http.Request, impatient bool) (_ *http.Response, sent bool, _ error) {
	l.mu.Lock()
	cold := !l.used
	if cold {
		l.opening++
	}
	l.mu.Unlock()

	var dialing, connected atomic.Bool
	ctx, cancel := context.WithCancelCause(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { dialing.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	if cold && impatient {
		defer time.AfterFunc(dialPatience, func() {
			if dialing.Load() && !connected.Load() {
				cancel(errSlowDial)
			}
		}).Stop()
	}
	resp, err := l.transport.RoundTrip(req.WithContext(ctx))

	l.mu.Lock()
	defer l.mu.Unlock()
	if cold {
		l.opening--
	}
	if err != nil {
		if errors.Is(context.Cause(ctx), errSlowDial) {
			err = errSlowDial
		}
		cancel(nil)
		return nil, connected.Load() || !dialing.Load(), err
	}
	l.used, l.http2 = len(l.conns) > 0, resp.ProtoMajor == 2
	OnClose(resp, func() { cancel(nil) })
	return resp, true, nil
}
