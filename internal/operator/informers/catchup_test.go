package informers

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/client-go/tools/cache"
)

func (u *user) catchUp() {
	u.t.Helper()
	ctx, cancel := u.withTimeout()
	defer cancel()
	if err := u.CatchUp(ctx); err != nil {
		u.t.Fatalf("CatchUp: %v", err)
	}
}

func TestCatchUpWaitsForTheInformerAndThenForHandlers(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		u := f.use("all")
		proceed := make(chan struct{}, 1)
		defer close(proceed)
		u.handle(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { <-proceed }})
		f.pause("all")
		a := f.put("a", "")

		done := inBackground(func() error { return u.CatchUp(t.Context()) })
		if advance(longEnough); len(done) > 0 {
			t.Fatal("CatchUp returned while the informer was behind")
		}
		f.resume("all")
		if u.wantEvents(added(a)); len(done) > 0 {
			t.Fatal("CatchUp returned while a handler was busy")
		}
		proceed <- struct{}{}
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func TestSmallInformerCatchesUpWithOneListAndNoWait(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "")
		u := f.use("all")
		f.writeOtherResource()
		f.takeRequests()

		began := time.Now()
		u.catchUp()

		f.wantRequests("list all")
		if waited := time.Since(began); waited > 0 {
			t.Errorf("CatchUp waited %v", waited)
		}
	})
}

func TestLargeInformerCatchesUpByAProbeOrElseByAList(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		for n := range maxCompared + 1 {
			f.put(fmt.Sprint("s", n), "")
		}
		u := f.useAs(Metadata, plainPolicy, "all")
		f.takeRequests()

		f.writeOtherResource()
		u.catchUp()
		f.wantRequests("list all name=kubefan-barrier", "probe all")

		f.edit(func() { f.noBookmarks = true })
		f.writeOtherResource()
		u.catchUp()
		f.wantRequests("list all name=kubefan-barrier", "probe all", "list all")
	})
}

func TestReaderDoesNotGoBackToBeforeACatchUp(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("all")
		f.pause("all")
		brief := f.put("brief", "")
		f.delete("brief")
		u.catchUp() // the informer and the server are both empty

		f.releaseUpTo("all", brief)
		u.wantEvents(added(brief))
		u.wantObjects()

		f.resume("all")
		u.wantEvents(deleted(brief))
	})
}

func TestCatchUpNoticesARestoredServerAndRelists(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		backedUp := f.put("a", "")
		f.put("lost", "")
		u := f.use("all")
		f.restore(backedUp)

		if err := u.CatchUp(t.Context()); err == nil {
			t.Error("CatchUp succeeded with an informer that is ahead of its server")
		}
		advance(longEnough)
		u.catchUp()
		u.wantObjects(backedUp)
	})
}
