package informers

import (
	"errors"
	"testing"

	"go.uber.org/goleak"
	"k8s.io/client-go/tools/cache"
)

func TestInformerStopsWithItsLastUser(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		first, second := f.use("all"), f.use("all")

		first.Stop()
		first.Stop()
		second.wantEvents(added(f.put("a", "")))
		first.wantEvents()
		f.wantRequests("watch all")

		second.Stop()
		f.wantWatches()
		if status := f.pool.Status(); len(status) > 0 {
			t.Errorf("the pool still has %v", status)
		}
	})
}

func TestStoppedSelectionsLeaveNoGoroutineInARunningPool(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		advance(0)
		before := goleak.IgnoreCurrent()

		// Stop them in the middle of everything: a handover, a pending removal and a retry.
		f.put("a", "tier=web")
		narrow := f.use("tier=web", "team=a")
		f.refuse("team=a", errUnavailable)
		f.delete("a")
		f.writeOtherResource()
		wide := f.use("tier")
		f.refuse("ns:b", errForbidden)
		forbidden := f.use("ns:b")
		f.wantWatches("tier=web", "team=a", "tier")

		for _, u := range []*user{narrow, wide, forbidden} {
			u.Stop()
		}

		advance(0)
		if err := goleak.Find(before); err != nil {
			t.Error(err)
		}
	})
}

func TestStopEndsTheCallsThatAreWaiting(t *testing.T) {
	for name, stop := range map[string]func(*fixture, *user){
		"of the selection": func(_ *fixture, u *user) { u.Stop() },
		"of the pool":      func(f *fixture, _ *user) { f.stop() },
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.pause("all")
				u := f.use("all")
				waiting := []<-chan error{
					inBackground(func() error { return u.WaitForSync(t.Context()) }),
					inBackground(func() error { return u.CatchUp(t.Context()) }),
					inBackground(func() error {
						_, err := u.List(t.Context(), Query{})
						return err
					}),
				}

				stop(f, u)

				for n, done := range waiting {
					if err := <-done; !errors.Is(err, ErrStopped) {
						t.Errorf("call %d returned %v, want ErrStopped", n, err)
					}
				}
				if _, err := u.AddEventHandler(cache.ResourceEventHandlerFuncs{}); !errors.Is(err, ErrStopped) || !u.IsStopped() {
					t.Errorf("AddEventHandler returned %v and IsStopped %t, want ErrStopped and true", err, u.IsStopped())
				}
				f.wantWatches()
			})
		})
	}
}
