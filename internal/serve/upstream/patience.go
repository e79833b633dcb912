package upstream

import (
	"context"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// ErrSlow is the 503 of a wait that was given up, because the gateway's own requests get no
// answer while the caller's might. Only a context from WithPatience leads to it.
var ErrSlow = apierrors.NewServiceUnavailable("kubefan's own requests to its upstream are getting no answer")

type patienceKey struct{}

// WithPatience returns the context of a read that can be forwarded, and so need not wait for
// work that has made no progress for d. Work that is only queued behind more of its kind is
// waited for: forwarding all of that would send a herd to the upstream. Zero waits in any case.
func WithPatience(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, patienceKey{}, d)
}

// A Progress tells since when some of the gateway's own requests have had no answer. It is safe
// for concurrent use, and the zero value works.
type Progress struct {
	mu         sync.Mutex // guards the fields below
	unanswered int
	since      time.Time // zero if none is under way and the last had an answer
}

// Sent notes a request. done must be called with its outcome.
func (p *Progress) Sent() (done func(error)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unanswered++; p.since.IsZero() {
		p.since = time.Now()
	}
	return func(err error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		switch p.unanswered--; {
		case !answered(err):
		case p.unanswered == 0:
			p.since = time.Time{}
		default:
			p.since = time.Now()
		}
	}
}

// StalledFor returns for how long there has been no answer.
func (p *Progress) StalledFor() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.since.IsZero() {
		return 0
	}
	return time.Since(p.since)
}

// minWait is given to work that counts as stalled from the start. That may be old news, from
// before an outage that has ended.
const minWait = 25 * time.Millisecond

// Await receives from a channel. It fails with a 503 when ctx ends, which is ErrSlow if the
// work has been stalled for longer than the patience of ctx.
func Await[T any](ctx context.Context, outcome <-chan T, stalledFor func() time.Duration) (result T, _ error) {
	patience, _ := ctx.Value(patienceKey{}).(time.Duration)
	for {
		var check <-chan time.Time
		if patience > 0 {
			check = time.After(max(patience-stalledFor(), minWait))
		}
		select {
		case result = <-outcome:
			return result, nil
		case <-ctx.Done():
			return result, Unavailable(ctx.Err())
		case <-check:
			if stalledFor() >= patience {
				return result, ErrSlow
			}
		}
	}
}
