package informers

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/tools/cache"
)

func TestRelistReportsExactlyWhatChanged(t *testing.T) {
	for name, c := range map[string]struct {
		policy    *Policy
		configure func(*Options)
	}{
		"streamed list":   {plainPolicy, func(*Options) {}},
		"plain list":      {&Policy{NoBookmarks: true}, func(*Options) {}},
		"custom informer": {plainPolicy, func(o *Options) { o.NewInformer = cache.NewSharedIndexInformer }},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(_ *testing.T, f *fixture) {
				same, old, gone := f.put("same", ""), f.put("changed", ""), f.put("gone", "")
				u := f.useAs(Typed, c.policy, "all")
				u.wantEventsInAnyOrder(added(same), added(old), added(gone))

				f.pause("all")
				f.put("changed", "")
				changed, created := f.put("changed", ""), f.put("created", "")
				f.delete("gone")
				f.expire("all")
				advance(longEnough)

				u.wantEventsInAnyOrder(updated(changed), added(created), deleted(gone))
				u.wantObjects(same, changed, created)
			}, c.configure)
		})
	}
}

func TestObjectThatWasReplacedUnseenIsADeleteAndAnAdd(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		first := f.put("a", "")
		u := f.use("all")

		f.pause("all")
		f.delete("a")
		second := f.put("a", "")
		f.expire("all")
		advance(longEnough)

		u.wantEvents(added(first), deleted(first), added(second))
	})
}

func TestInformerFollowsAServerThatWasRestored(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		backedUp := f.put("a", "")
		u := f.use("all")
		lostUpdate, lost := f.put("a", ""), f.put("lost", "")
		u.wantEvents(added(backedUp), updated(lostUpdate), added(lost))

		f.restore(backedUp)
		f.expire("all")
		advance(longEnough)
		u.wantEventsInAnyOrder(updated(backedUp), deleted(lost))

		u.wantEvents(added(f.put("b", "")))
	})
}

func TestForbiddenSelectionNamesTheGrantAndRecovers(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		x := f.put("a/x", "")
		f.refuse("ns:a", errForbidden)
		u := f.use("ns:a")

		_, listErr := u.List(t.Context(), Query{})
		for _, err := range []error{u.WaitForSync(t.Context()), listErr, u.Err()} {
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `grant list and watch on secrets, with a RoleBinding in namespace "a"`) {
				t.Errorf("got %v, want Forbidden with the grant to make", err)
			}
		}

		advance(10 * longEnough) // by which time retries are as far apart as they get
		f.allow("ns:a")
		advance(longEnough)
		u.wantEvents(added(x))
		if err := u.Err(); err != nil || !u.HasSynced() {
			t.Errorf("after the grant, Err is %v and HasSynced is %t", err, u.HasSynced())
		}
	})
}

func TestForbiddenNamespaceDoesNotFailReadsOfAnother(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		x := f.put("a/x", "")
		f.refuse("ns:b", errForbidden)
		u := f.use("ns:a", "ns:b")

		wantEqual(t, "objects in a", u.list(Query{Namespace: "a"}), statesOf(x))
		if _, err := u.List(t.Context(), Query{}); !apierrors.IsForbidden(err) {
			t.Errorf("a list of both namespaces returned %v, want Forbidden", err)
		}
	})
}

func TestNarrowTermHasItsOwnInformerUntilTheWiderOneIsAllowed(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		f.refuse("all", errForbidden)
		f.use("all")
		narrow := f.use("ns:a")
		narrow.wantEvents(added(f.put("a/x", "")))
		f.wantWatches("ns:a")

		f.allow("all")
		advance(longEnough)
		f.wantWatches("all")
		narrow.wantEvents()
	})
}

func TestNarrowTermLeavesAWiderInformerThatFails(t *testing.T) {
	for name, err := range map[string]*apierrors.StatusError{"forbidden": errForbidden, "unavailable": errUnavailable} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(_ *testing.T, f *fixture) {
				before := f.put("a/before", "")
				f.use("all")
				narrow := f.use("ns:a")

				f.refuse("all", err)
				f.expire("all")
				meanwhile := f.put("a/meanwhile", "")
				advance(longEnough)

				f.wantWatches("ns:a")
				narrow.wantEvents(added(before), added(meanwhile))
			})
		})
	}
}

func TestReadsGoOnWhileTheServerIsAway(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		a := f.put("a", "")
		u := f.use("all")

		f.refuse("all", errUnavailable)
		f.expire("all")
		advance(longEnough)

		u.wantObjects(a)
		if err := u.Err(); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("Err is %v, want the server's error", err)
		}
	})
}

func TestSelectionIsEmptyWhileItsKindIsNotServed(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		serve := func(served bool) {
			f.edit(func() { f.notServed = !served })
			advance(longEnough)
		}
		a := f.put("a", "")
		serve(false)
		u := f.use("all")
		if _, err := u.List(t.Context(), Query{}); !meta.IsNoMatchError(err) || !u.HasSynced() {
			t.Errorf("List returned %v and HasSynced %t, want NoKindMatchError and true", err, u.HasSynced())
		}

		serve(true)
		u.wantEvents(added(a))
		serve(false)
		u.wantEvents(deleted(a))
		serve(true)
		u.wantEvents(added(a))
	}, func(o *Options) { o.Mapper = nil })
}
