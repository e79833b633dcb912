package informers

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// bothDirections runs a test of a handover twice: onto a wider informer that arrives, and back when
// that goes. move starts the handover of u, from the informer with one filter to that with another.
func bothDirections(t *testing.T, test func(f *fixture, u *user, from, to string, move func())) {
	t.Run("onto a wider informer", func(t *testing.T) {
		withPool(t, func(_ *testing.T, f *fixture) {
			test(f, f.use("tier=web"), "tier=web", "all", func() { f.use("all") })
		})
	})
	t.Run("back to its own informer", func(t *testing.T) {
		withPool(t, func(_ *testing.T, f *fixture) {
			wide := f.use("all")
			test(f, f.use("tier=web"), "all", "tier=web", func() {
				wide.Stop()
				advance(0)
			})
		})
	})
}

func TestHandoverFromALaggingInformerLosesAndRepeatsNothing(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		f.pause(from)
		first, second := f.put("a", "tier=web"), f.put("a", "tier=web")
		brief := f.put("brief", "tier=web")
		f.delete("brief")

		move()
		during := f.put("a", "tier=web")
		u.wantEvents()
		f.wantWatches(from, to)

		f.resume(from)
		advance(longEnough)
		after := f.put("a", "tier=web")
		u.wantEvents(added(first), updated(second), added(brief), deleted(brief), updated(during), updated(after))
		f.wantWatches(to)
	})
}

func TestHandoverReplaysWhatOnlyTheNewInformerHasSeen(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		f.pause(from)
		before := f.put("a", "tier=web")
		move()
		first, second := f.put("a", "tier=web"), f.put("a", "tier=web")
		f.put("b", "tier=db")
		u.wantEvents()

		f.releaseUpTo(from, before)

		u.wantEvents(added(before), updated(first), updated(second))
		f.wantWatches(to)
	})
}

func TestHandoverToALaggingInformerRepeatsNothing(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		a := f.put("a", "tier=web")
		f.pause(to)
		move()
		brief := f.put("brief", "tier=web")
		f.delete("brief")
		u.wantEvents(added(a), added(brief), deleted(brief))

		f.releaseUpTo(to, a) // the new informer's list arrives late, and is from before brief
		f.wantWatches(to)

		f.resume(to)
		u.wantEvents()
	})
}

func TestQuietInformerIsHandedOverAfterOneProbe(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		a := f.put("a", "tier=web")
		u.wantEvents(added(a))
		f.writeOtherResource()
		f.takeRequests()

		move()
		advance(probeTime)

		f.wantRequests("watch "+to, "probe "+from)
		f.wantWatches(to)
		u.wantEvents()
		u.wantObjects(a)
	})
}

func TestHandoverGivesUpOnAnInformerThatStaysBehind(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		gone := f.put("gone", "tier=web")
		u.wantEvents(added(gone))
		f.pause(from)
		f.delete("gone")
		f.put("a", "tier=web")
		latest := f.put("a", "tier=web")

		move()
		advance(longEnough)

		u.wantEventsInAnyOrder(added(latest), deleted(gone))
		f.wantWatches(to)
	})
}

func TestHandoverEndsOnAServerThatSendsNoBookmarks(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, _, to string, move func()) {
		f.edit(func() { f.noBookmarks = true })
		a := f.put("a", "tier=web")
		u.wantEvents(added(a))
		f.writeOtherResource()

		move()
		advance(longEnough)

		f.wantWatches(to)
		u.wantEvents()
	})
}

func TestTermStaysWithItsInformerUntilTheNextHasSynced(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		f.pause(to)
		move()
		advance(longEnough)

		a := f.put("a", "tier=web")
		u.wantEvents(added(a))
		u.wantObjects(a)
		f.wantWatches(from, to)
	})
}

func TestHandoverLetsGoOfTheOldInformersObjects(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "tier=web")
		narrow := f.use("tier=web")
		wide := f.use("all")

		f.wantWatches("all")
		if narrow.get("a") != wide.get("a") {
			t.Error("the two selections have a copy each, so the stopped informer's is still in memory")
		}
	})
}

// skipAndMoveToLagging makes some changes that tier=web skips in a relist, and then moves that term
// back to the informer of all objects. That one is paused before the changes, and still serves
// team=a. a has team=a at first.
func skipAndMoveToLagging(f *fixture, changes func()) *user {
	a := f.put("a", "team=a")
	wide := f.use("all")
	u := f.use("tier=web", "team=a")
	u.wantEvents(added(a))
	f.pause("all")
	changes()

	f.pause("team=a")
	wide.Stop()
	advance(longEnough)
	f.use("all")
	f.wantWatches("all")
	return u
}

func TestDeletionIsReportedAfterATermSkippedItAndMovedToALaggingInformer(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		var moved *corev1.Secret
		u := skipAndMoveToLagging(f, func() {
			moved = f.put("a", "tier=web")
			f.delete("a")
		})

		f.resume("all")
		u.wantEvents(updated(moved), deleted(moved))
	})
}

func TestDeletionIsReportedWhenOnlyTheTermThatSkippedItIsLeft(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		var both *corev1.Secret
		u := skipAndMoveToLagging(f, func() {
			both = f.put("a", "tier=web,team=a")
			f.delete("a")
		})
		f.releaseUpTo("all", both)
		u.wantEvents(updated(both))
		u.SetTerms(termsOf(plainPolicy, "tier=web"))

		f.resume("all")
		u.wantEvents(deleted(both))
	})
}

func TestHandoverDuringAPendingRemovalRepeatsNothing(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		a := f.put("a", "team=a")
		u := f.use("tier=web", "team=a")
		f.pause("team=a")
		b := f.put("b", "team=a")
		f.use("all")
		f.put("a", "team=a")
		both := f.put("a", "tier=web,team=a")
		f.delete("a")
		u.wantEvents(added(a), updated(both))

		f.releaseUpTo("team=a", b)

		u.wantEvents(added(b), deleted(both))
	})
}

func TestHandoverThatGivesUpDoesNotBringBackADeletedObject(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("tier=web")
		f.pause("all")
		wide := f.use("all")
		a, brief := f.put("a", "tier=web"), f.put("brief", "tier=web")
		f.delete("brief")
		u.wantEvents(added(a), added(brief), deleted(brief))
		f.releaseUpTo("all", a)
		f.wantWatches("all")

		f.releaseUpTo("tier=web", brief) // the next informer's list is from before the deletion
		wide.Stop()
		advance(longEnough)

		f.wantWatches("tier=web")
		u.wantEvents()
	})
}

func TestReadOnTheNewInformerDoesNotTrailTheOldOnesEvents(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		gone := f.put("gone", "tier=web")
		handlers := f.use("tier=web")
		f.pause("all")
		f.use("all")
		a := f.put("a", "tier=web")
		f.delete("gone")
		handlers.wantEvents(added(gone), added(a), deleted(gone))
		f.releaseUpTo("all", gone)
		f.wantWatches("all")

		f.use("tier=web").wantObjects(a)
	})
}

func TestReadOnTheOldInformerDoesNotTrailTheNewOnesEvents(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		readers := f.use("tier=web")
		f.pause("tier=web")
		before := f.put("before", "tier=web")
		handlers := f.use("all")
		during := f.put("during", "tier=web")
		handlers.wantEvents(added(before), added(during))

		readers.wantObjects(before, during)
	})
}
