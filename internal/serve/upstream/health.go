package upstream

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const (
	// After a request has got no answer, a check of /readyz shows whether the whole upstream
	// is away. firstCheckWait is how long other requests wait for the result.
	firstCheckWait = time.Second
	// outageCheckInterval spaces the further checks, until one gets an answer.
	outageCheckInterval = 50 * time.Millisecond
	// trustReadinessFor is how long an answer of /readyz is reused. A restart takes far longer.
	trustReadinessFor = 250 * time.Millisecond
)

// health is what a client knows of the upstream as a whole.
type health struct {
	lastFailure atomic.Pointer[error] // only reported

	mu     sync.Mutex // guards the fields below
	outage *outage    // nil while the upstream answers
	// reachable ends when an outage is confirmed, and is replaced when that is over.
	reachable     context.Context
	confirmOutage context.CancelFunc
}

type outage struct {
	cause     error
	confirmed <-chan struct{} // closed when the first check has ended, or has had its time
}

// Away returns a 503 while the upstream is known not to answer. Asking it first keeps
// a request from waiting out one timeout after another.
func (c *Client) Away() error {
	current := func() *outage {
		c.health.mu.Lock()
		defer c.health.mu.Unlock()
		return c.health.outage
	}
	o := current()
	if o == nil {
		return nil
	}
	if <-o.confirmed; current() != o {
		return nil
	}
	return Unavailable(o.cause)
}

// Observe takes note of how one of the gateway's own small requests ended. If it got
// no answer, the upstream counts as away until it gives one.
func (c *Client) Observe(err error) {
	if answered(err) || errors.Is(err, context.Canceled) {
		return
	}
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	if c.health.outage != nil {
		return
	}
	firstCheck, confirm := context.WithTimeout(c.ctx, firstCheckWait)
	c.health.outage = &outage{cause: err, confirmed: firstCheck.Done()}
	stopConfirming := context.AfterFunc(firstCheck, c.health.confirmOutage)
	go func() {
		defer confirm()
		for !answered(c.checkReadiness(c.own)) && c.ctx.Err() == nil {
			confirm()
			time.Sleep(outageCheckInterval)
		}
		c.health.mu.Lock()
		defer c.health.mu.Unlock()
		if c.health.outage = nil; !stopConfirming() {
			c.health.reachable, c.health.confirmOutage = context.WithCancel(c.ctx)
		}
	}()
}

// WhenAway calls f in a goroutine of its own once the upstream counts as away, unless stop is called first.
func (c *Client) WhenAway(f func()) (stop func() bool) {
	c.health.mu.Lock()
	defer c.health.mu.Unlock()
	return context.AfterFunc(c.health.reachable, f)
}

func answered(err error) bool {
	var status apierrors.APIStatus
	return err == nil || errors.As(err, &status)
}

// Ready reports whether the server that gets the gateway's own requests says that it is ready.
// One that is starting refuses requests because it has yet to read its RBAC rules, so only a
// ready server's refusal means that access is gone.
func (c *Client) Ready() bool { return c.CheckReady()() }

// CheckReady is Ready for a request that is about to be made. The function that it returns
// reports, afterwards, whether the server was ready and is still the same one.
func (c *Client) CheckReady() (wasReady func() bool) {
	if c.Away() != nil {
		return func() bool { return false }
	}
	own := c.ownLanes
	l := own.current.Load()
	if l.state() == laneSilent {
		// Only a server that answers is worth the move, after which the old lane's watches are closed.
		if best := own.best(); best.state() == laneLive {
			l = best
			own.current.Store(l)
		}
	}
	check, err := c.checkLane(l, trustReadinessFor)
	c.Observe(err)
	return func() bool { return check.ready && own.current.Load() == l && l.server() == check.server }
}

// checkReadiness takes a server that has only begun to shut down for ready, since it still knows its rules.
func (c *Client) checkReadiness(via http.RoundTripper) error {
	ctx, cancel := context.WithTimeout(c.ctx, RequestTimeout)
	defer cancel()
	resp, err := c.getWith(ctx, via, "/readyz", url.Values{"exclude": {"shutdown"}}, http.Header{})
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

// LastFailure returns why the last of the gateway's own requests got no answer, or nil
// if it got one. A lost watch is retried within a second, so this is recent.
func (c *Client) LastFailure() error {
	if err := c.health.lastFailure.Load(); err != nil {
		return *err
	}
	return nil
}

// A failureRecorder keeps the outcome of the last request through a transport.
type failureRecorder struct {
	next http.RoundTripper
	last *atomic.Pointer[error]
}

var _ utilnet.RoundTripperWrapper = failureRecorder{}

func (f failureRecorder) WrappedRoundTripper() http.RoundTripper { return f.next }

func (f failureRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := f.next.RoundTrip(req)
	if err == nil {
		f.last.Store(nil)
	} else if !errors.Is(req.Context().Err(), context.Canceled) {
		f.last.Store(new(err))
	}
	return resp, err
}
