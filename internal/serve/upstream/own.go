package upstream

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

const (
	// hungAfter is how long a connection may be silent while others are not. Its watches then
	// resume elsewhere.
	hungAfter = 5 * time.Second
	// readinessInterval spaces the checks of each own lane, which also keep it connected.
	readinessInterval = 10 * time.Second
	monitorInterval   = 500 * time.Millisecond
)

// ownLanes carry the gateway's own requests. Those all take the current lane, since a probe
// works only on the server of its barrier. The others stand by.
type ownLanes struct {
	lanes
	readiness map[*lane]*readiness
	current   atomic.Pointer[lane]
}

// A readiness is the last answer of /readyz on one lane.
type readiness struct {
	checking chan struct{} // admits one check at a time
	last     atomic.Pointer[readinessCheck]
}

type readinessCheck struct {
	ready      bool
	began, at  time.Time
	readySince time.Time // the end of the first of an unbroken run of checks that passed
	server     int       // as in lane.server
}

// passedThroughFailure reports whether c's server was ready both before and after another check
// failed. If the servers fail and recover together, there is no better one to move to.
func (c *readinessCheck) passedThroughFailure(other *readinessCheck) bool {
	return c.ready && !other.ready && c.readySince.Before(other.began) && c.at.After(other.at)
}

func newOwnLanes(config *rest.Config, count int) (*ownLanes, error) {
	all, err := newLanes(config, count)
	if err != nil {
		return nil, err
	}
	o := &ownLanes{lanes: all, readiness: map[*lane]*readiness{}}
	for _, l := range all {
		o.readiness[l] = &readiness{checking: make(chan struct{}, 1)}
		o.readiness[l].last.Store(&readinessCheck{})
	}
	o.current.Store(all[0])
	return o, nil
}

func (o *ownLanes) RoundTrip(req *http.Request) (*http.Response, error) {
	current := o.current.Load()
	resp, answered, err := o.roundTrip(req, current)
	if err == nil && answered != current {
		o.current.CompareAndSwap(current, answered)
	}
	return resp, err
}

// checkLane returns whether a lane's server is ready, from an answer that is at most maxAge old.
// The error is that of a check which got no answer.
func (c *Client) checkLane(l *lane, maxAge time.Duration) (readinessCheck, error) {
	r := c.ownLanes.readiness[l]
	r.checking <- struct{}{}
	defer func() { <-r.checking }()
	if last := r.last.Load(); time.Since(last.at) <= maxAge && last.server == l.server() {
		return *last, nil
	}
	began := time.Now()
	err := c.checkReadiness(roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, _, err := l.send(req, false)
		return resp, err
	}))
	check := readinessCheck{ready: err == nil, began: began, at: time.Now(), readySince: time.Now(), server: l.server()}
	if last := r.last.Load(); last.ready && last.server == check.server {
		check.readySince = last.readySince
	}
	r.last.Store(&check)
	return check, err
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// monitor moves the client off servers that hang or are not ready, if there are better ones.
func (c *Client) monitor() {
	own := c.ownLanes
	var wasRunning bool
	wait.UntilWithContext(c.ctx, func(context.Context) {
		all := slices.Concat(own.lanes, c.plain.http2, c.impersonating.http2)
		// After a pause of the only server, its connections are not all heard again at the same moment.
		running := c.isRunning()
		if running && wasRunning {
			for _, l := range all {
				l.dropSilent(hungAfter)
			}
		}
		wasRunning = running

		current := own.current.Load()
		check := own.readiness[current].last.Load()
		troubled := current.state() == laneSilent || !check.ready
		for _, l := range own.lanes {
			last := own.readiness[l].last.Load()
			switch {
			case l == current:
			case l.state() == laneSilent:
				l.dropSilent(silentAfter) // its next connection may reach another server
			case l.state() == laneLive && last.passedThroughFailure(check):
				// The watches on a server that is not ready may be behind etcd, so they move too.
				own.current.Store(l)
				if check.server == current.server() {
					current.dropAll()
				}
				return
			}
			due := readinessInterval
			if troubled {
				due = 2 * monitorInterval
			}
			if time.Since(last.at) > due && len(own.readiness[l].checking) == 0 {
				go func() { _, _ = c.checkLane(l, due) }()
			}
		}
	}, monitorInterval)
}

// isRunning reports whether some server is known to be running at this moment, however busy.
func (c *Client) isRunning() bool {
	return len(c.ownLanes.lanes) > 1 && slices.ContainsFunc(slices.Concat(c.ownLanes.lanes, c.plain.http2, c.impersonating.http2), (*lane).answersPings)
}
