package collector

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// The limit on the number of catch-ups, which applies however high the limit on requests is.
const (
	catchUpsPerSecond = 4
	catchUpBurst      = 20
)

// A catchUpLimiter spaces catch-ups so that their lists keep to a rate limit on average. A catch-up
// runs at full speed and is charged for afterwards, and the next one waits until the token buckets
// are out of debt.
//
// The buckets are separate from the one for reads and writes of single objects, so that catch-ups
// and a large cascade do not slow each other down.
type catchUpLimiter struct {
	lists, catchUps *rate.Limiter

	suspensions atomic.Int64  // the calls of suspend that have not ended
	suspended   wakeup.Signal // raised by suspend, to end a wait
}

// newCatchUpLimiter takes its limit from config. If config turns rate limiting off, it uses the
// default: the user has not asked for these lists, and would not expect them to be unlimited.
func newCatchUpLimiter(config *rest.Config) *catchUpLimiter {
	qps := config.QPS
	if config.RateLimiter != nil {
		qps = config.RateLimiter.QPS()
	}
	return &catchUpLimiter{
		lists:     rate.NewLimiter(rate.Limit(cmp.Or(max(qps, 0), DefaultQPS)), cmp.Or(max(config.Burst, 0), DefaultBurst)),
		catchUps:  rate.NewLimiter(catchUpsPerSecond, catchUpBurst),
		suspended: wakeup.New(),
	}
}

// wait returns when the next catch-up may begin.
func (l *catchUpLimiter) wait(ctx context.Context) error {
	due := time.After(max(timeUntilRefilled(l.lists), timeUntilRefilled(l.catchUps)))
	for l.suspensions.Load() == 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
			return nil
		case <-l.suspended:
		}
	}
	return nil
}

// timeUntilRefilled returns how long a bucket takes to get back to zero tokens. It is negative if
// the bucket has some.
func timeUntilRefilled(bucket *rate.Limiter) time.Duration {
	return time.Duration(-bucket.Tokens() / float64(bucket.Limit()) * float64(time.Second))
}

// charge takes the tokens for a finished catch-up that made this many lists.
func (l *catchUpLimiter) charge(lists int) {
	if l.suspensions.Load() > 0 {
		return
	}
	l.catchUps.Reserve()
	for range lists { // one at a time, because ReserveN refuses more than the burst
		l.lists.Reserve()
	}
}

// suspend turns the limit off until resume is called. Settled does this, because its caller is
// waiting for the catch-ups.
func (l *catchUpLimiter) suspend() (resume func()) {
	l.suspensions.Add(1)
	l.suspended.Raise()
	return func() { l.suspensions.Add(-1) }
}
