package collector

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
)

func TestCatchUpsKeepToTheRateLimitUnlessSomebodyWaitsForThem(t *testing.T) {
	for name, tc := range map[string]struct {
		config    rest.Config
		suspended bool
		want      time.Duration
	}{
		"the default":    {want: 58 * time.Second},
		"no limit":       {config: rest.Config{QPS: -1}, want: 58 * time.Second},
		"a low limit":    {config: rest.Config{QPS: 10, Burst: 10}, want: 299 * time.Second},
		"envtest's":      {config: rest.Config{QPS: 1000, Burst: 2000}, want: 5 * time.Second},
		"during Settled": {suspended: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				limiter, began := newCatchUpLimiter(&tc.config), time.Now()
				if tc.suspended {
					defer limiter.suspend()()
				}
				for range 40 {
					limiter.charge(75)
					if err := limiter.wait(t.Context()); err != nil {
						t.Fatal(err)
					}
				}
				if got := time.Since(began).Round(time.Second); got != tc.want {
					t.Errorf("40 catch-ups of 75 lists took %s, want %s", got, tc.want)
				}
			})
		})
	}
}
