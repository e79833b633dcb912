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

// However generous the rate limit, a stream of deletions gets only so many censuses.
const (
	roundsPerSecond = 4
	roundBurst      = 20
)

// A pace spaces censuses so that their lists keep to a rate limit on average. A census
// runs at full speed, and the next one waits until that has been paid for. Its budget is
// not the client's, so that neither a census nor a large cascade starves the other.
type pace struct {
	lists, rounds *rate.Limiter

	hurrying atomic.Int64
	hurried  wakeup.Signal
}

// newPace takes the default for a config with no limit, since nobody asks for these lists.
func newPace(config *rest.Config) *pace {
	qps := config.QPS
	if config.RateLimiter != nil {
		qps = config.RateLimiter.QPS()
	}
	return &pace{
		lists:   rate.NewLimiter(rate.Limit(cmp.Or(max(qps, 0), DefaultQPS)), cmp.Or(max(config.Burst, 0), DefaultBurst)),
		rounds:  rate.NewLimiter(roundsPerSecond, roundBurst),
		hurried: wakeup.New(),
	}
}

// wait returns when the next census may begin.
func (p *pace) wait(ctx context.Context) error {
	due := time.After(max(debt(p.lists), debt(p.rounds)))
	for p.hurrying.Load() == 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-due:
			return nil
		case <-p.hurried:
		}
	}
	return nil
}

func debt(l *rate.Limiter) time.Duration {
	return time.Duration(-l.Tokens() / float64(l.Limit()) * float64(time.Second))
}

// charge books a census that has been taken.
func (p *pace) charge(lists int) {
	if p.hurrying.Load() > 0 {
		return
	}
	p.rounds.Reserve()
	for range lists { // ReserveN refuses more than the burst
		p.lists.Reserve()
	}
}

// hurry makes censuses free until the returned function is called.
func (p *pace) hurry() (done func()) {
	p.hurrying.Add(1)
	p.hurried.Raise()
	return func() { p.hurrying.Add(-1) }
}
