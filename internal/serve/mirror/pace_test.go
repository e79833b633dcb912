package mirror

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

func TestOnlyACrowdIsPacedAndNotForLong(t *testing.T) {
	for size, paced := range map[int]bool{crowd - 1: false, crowd: true, 10_000: true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			var woken atomic.Int64
			var subscriptions []*Subscription
			for range size {
				s, err := f.Subscribe(selector.Everything, f.RV(), func() { woken.Add(1) })
				check(t, err)
				subscriptions = append(subscriptions, s)
			}
			expect := func(when string, wantWoken, wantEvents int) {
				t.Helper()
				synctest.Wait()
				if got := int(woken.Swap(0)); got != wantWoken {
					t.Fatalf("%d subscriptions, %s: woke %d, want %d", size, when, got, wantWoken)
				}
				for _, s := range subscriptions[:wantWoken] {
					if events, _, err := s.Read(make([]Event, 0, 4), time.Now()); err != nil || len(events) != wantEvents {
						t.Fatalf("%d subscriptions, %s: read %d events (error: %v), want %d", size, when, len(events), err, wantEvents)
					}
				}
			}

			f.write("a")
			expect("after a lull", size, 1)
			f.write("b", "c")
			if paced {
				expect("straight after", 0, 0)
				time.Sleep(maxWakeDelay)
			}
			expect("in the end", size, 2)
		})
	}
}
