package informers

import (
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"
)

func TestStalledHandlerDelaysNobodyElseAndIsNotSynced(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		a := f.put("a", "")
		u := f.use("all")
		proceed := make(chan struct{})
		stalled := u.handle(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { <-proceed }})

		b := f.put("b", "")
		advance(0)
		events, synced := u.takeEvents(), stalled.HasSynced()
		close(proceed)

		wantEqual(t, "the other handler's events", events, []string{added(a), added(b)})
		if advance(0); synced || !stalled.HasSynced() {
			t.Errorf("HasSynced was %t while the handler was stalled, and is %t now", synced, stalled.HasSynced())
		}
	})
}

func TestRemovedHandlerIsNotCalledAgain(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		u := f.use("all")
		removed := u.handle(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { t.Error("a removed handler was called") }})
		for range 2 {
			if err := u.RemoveEventHandler(removed); err != nil {
				t.Fatal(err)
			}
		}

		u.wantEvents(added(f.put("a", "")))
	})
}

func TestHandlersAreResyncedAtThePolicysPeriod(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		a := f.put("a", "")
		resynced, other := f.useAs(Typed, &Policy{Resync: time.Minute}, "all"), f.use("all")

		advance(50 * time.Second)
		resynced.wantEvents(added(a))
		advance(20 * time.Second)
		resynced.wantEvents(updated(a))
		other.wantEvents(added(a))
	})
}
