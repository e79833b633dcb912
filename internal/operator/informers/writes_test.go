package informers

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
)

func TestReadersSeeAWriteAtOnceAndHandlersOnlyFromTheWatch(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("all")
		f.pause("all")
		f.takeRequests()

		first := f.wrote(f.put("a", ""))
		u.wantObjects(first)
		second := f.wrote(f.put("a", ""))
		u.wantObjects(second)
		u.wantEvents()
		f.wantRequests()

		f.releaseUpTo("all", first)
		u.wantEvents(added(first))
		u.wantObjects(second)

		f.resume("all")
		byAnother := f.put("a", "")
		u.wantEvents(updated(second), updated(byAnother))
		u.wantObjects(byAnother)
	})
}

func TestWriteThatIsReportedLateDoesNotHideANewerState(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("all")
		older, newer := f.put("a", ""), f.put("a", "")
		u.wantEvents(added(older), updated(newer))
		f.wrote(older)
		u.wantObjects(newer)

		f.pause("all")
		older, newer = f.put("a", ""), f.put("a", "")
		f.wrote(newer)
		f.wrote(older)
		u.wantObjects(newer)
	})
}

func TestWriteMovesAnObjectBetweenSelectionsForReaders(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		f.put("a", "tier=web")
		web, db, either := f.use("tier=web"), f.useAs(Metadata, plainPolicy, "tier=db"), f.useAs(Metadata, plainPolicy, "tier=web", "tier=db")
		f.pause("tier=web")
		f.pause("tier=db")
		f.takeRequests()

		moved := f.wrote(f.put("a", "tier=db"))

		web.wantObjects()
		db.wantObjects(moved)
		either.wantObjects(moved)
		f.wantRequests()
	})
}

func TestWriterMayChangeItsResultAfterwards(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		u := f.use("all")
		f.pause("all")

		f.wrote(f.put("a", "tier=web")).Labels["tier"] = "changed"

		if got := u.get("a").GetLabels()["tier"]; got != "web" {
			t.Errorf("a reader sees tier=%s, want what the server stored", got)
		}
	})
}

func TestWriteWithNoResultIsLookedUpOnceByTheReadThatNeedsIt(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		a, b := f.put("a", ""), f.put("b", "")
		u := f.use("all")
		f.pause("all")
		f.takeRequests()

		f.delete("a")
		f.wroteWithNoResult("a")
		u.get("b")
		wantEqual(t, "a stale list", u.list(Query{Stale: true}), statesOf(a, b))
		f.wantRequests()

		if got := u.get("a"); got != nil {
			t.Errorf("Get found %s after its deletion", stateOf(got))
		}
		u.wantObjects(b)
		f.wantRequests("list all name=a")
	})
}

func TestResultThatLacksTheReadersFormIsLookedUpUnlessTheWatchBringsIt(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		patchMetadata := func() *corev1.Secret {
			secret := f.put("a", "")
			f.pool.Wrote(Write{Kind: secretKind, Key: keyOf(secret), Result: metadataOf(secret, secretKind)})
			advance(0)
			return secret
		}
		u := f.use("all")
		f.takeRequests()

		u.wantObjects(patchMetadata())
		f.wantRequests()

		f.pause("all")
		u.wantObjects(patchMetadata())
		f.wantRequests("list all name=a")
	})
}

func TestReadFailsRatherThanMissAWrite(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		f.put("a", "")
		u := f.use("all")
		f.pause("all")
		f.delete("a")
		f.wroteWithNoResult("a")

		f.refuse("all", errUnavailable)
		if _, err := u.Get(t.Context(), keyNamed("a"), false); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("Get returned %v, want the server's error", err)
		}
		f.allow("all")
		u.wantObjects()
	})
}

func TestWriteThatNoInformerCouldHoldCostsNothing(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("ns:a")
		f.takeRequests()

		f.wroteWithNoResult("b/x")
		f.wroteWithNoResult("a/not/a/name")
		f.pool.Wrote(Write{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Key: keyNamed("a/x")})

		u.wantObjects()
		f.wantRequests()
	})
}

func TestReadWaitsForTheInformerWhenLookUpsWillNotDo(t *testing.T) {
	for name, report := range map[string]func(*fixture){
		"a write to a collection": func(f *fixture) {
			f.pool.Wrote(Write{Kind: secretKind, Key: types.NamespacedName{Namespace: "default"}})
		},
		"too many writes": func(f *fixture) {
			for n := range maxLookUps + 1 {
				f.wroteWithNoResult(fmt.Sprint("s", n))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(t *testing.T, f *fixture) {
				f.put("s0", "")
				u := f.use("all")
				f.pause("all")
				f.delete("s0")
				report(f)
				f.takeRequests()

				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if items, err := u.List(ctx, Query{}); err == nil {
					t.Errorf("List returned %d objects while the informer was behind", len(items))
				}
				f.wantRequests("list all")

				f.resume("all")
				u.wantObjects()
				u.wantObjects()
				f.wantRequests("list all")
			})
		})
	}
}

func TestWriteIsStillSeenAfterAHandover(t *testing.T) {
	bothDirections(t, func(f *fixture, u *user, from, to string, move func()) {
		f.pause(from)
		f.writeOtherResource()
		move()
		f.pause(to)
		a := f.wrote(f.put("a", "tier=web"))

		advance(longEnough)

		f.wantWatches(to)
		u.wantObjects(a)
	})
}

func TestWritesAreForgottenEvenIfNobodyReadsThem(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		u := f.use("tier=web")
		remembered := func() int {
			u.kind.mu.RLock()
			defer u.kind.mu.RUnlock()
			i := u.subscriptions[0].source
			return i.overlay.count("") + i.unknownWrites.count("")
		}
		// No event will ever come for these two.
		f.wrote(f.put("outside", "tier=db"))
		f.wroteWithNoResult("absent")
		if got := remembered(); got != 2 {
			t.Fatalf("the informer remembers %d writes, want 2", got)
		}

		advance(2 * pruneInterval)

		if got := remembered(); got != 0 {
			t.Errorf("the informer still remembers %d writes", got)
		}
	})
}

func TestDeletedObjectStaysHiddenWhenOneTermRelistsAndAnotherLags(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		f.put("a", "tier=web,team=a")
		u := f.use("tier=web", "team=a")
		f.pause("tier=web")
		f.pause("team=a")
		f.delete("a")
		f.wroteWithNoResult("a")
		u.wantObjects()

		f.writeOtherResource()
		f.expire("tier=web")
		advance(longEnough)

		u.wantObjects()
	})
}

func TestWriteThatARelistSkippedIsSeenWhileTheRemovalIsUndecided(t *testing.T) {
	// relist leaves the removal of a undecided, since the server cannot be asked about tier=db. That
	// informer has passed the write, but not the relist.
	relist := func(f *fixture) {
		f.put("b", "tier=db")
		advance(0)
		f.pause("tier=db")
		f.refuse("tier=db", errUnavailable)
		f.writeOtherResource()
		f.expire("tier=web")
		advance(longEnough)
	}
	for name, test := range map[string]func(*fixture, *user) (want *corev1.Secret){
		"a delete": func(f *fixture, u *user) *corev1.Secret {
			f.delete("a")
			f.wroteWithNoResult("a")
			u.get("a")
			relist(f)
			return nil
		},
		"a write that is reported after the relist": func(f *fixture, _ *user) *corev1.Secret {
			outside := f.put("a", "")
			relist(f)
			f.wrote(outside)
			return nil
		},
		"an update, after which another client deletes the object": func(f *fixture, _ *user) *corev1.Secret {
			a := f.wrote(f.put("a", "tier=web"))
			f.delete("a")
			relist(f)
			return a
		},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoTerms(t, func(f *fixture, u *user, _ *corev1.Secret) {
				f.pause("tier=web")
				if want := test(f, u); want != nil {
					wantEqual(f.t, "tier=web", u.list(Query{Labels: labels.Set{"tier": "web"}.AsSelector()}), statesOf(want))
				} else if got := u.get("a"); got != nil {
					f.t.Fatalf("Get found %s, from before the write", stateOf(got))
				}
			})
		})
	}
}

func TestWriteDoesNotBringBackAnObjectThatHandlersSawDeleted(t *testing.T) {
	withPool(t, func(_ *testing.T, f *fixture) {
		u := f.use("tier=web", "team=a")
		f.pause("team=a")
		a := f.wrote(f.put("a", "tier=web,team=a"))
		f.delete("a")

		u.wantEvents(added(a), deleted(a))
		u.wantObjects()
	})
}

func TestWriteThatAHandoverSkippedHidesTheStateBeforeIt(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		before := f.put("a", "team=a")
		u := f.use("tier=web", "team=a")
		f.pause("tier=web")
		f.pause("team=a")
		f.wrote(f.put("a", "tier=web"))
		f.use("all")
		f.delete("a")

		f.expire("tier=web") // it skips both changes, and its handover replays only the second
		advance(2 * probeTime)

		if got := u.get("a"); got != nil && stateOf(got) == stateOf(before) {
			t.Errorf("Get found %s, from before the write", stateOf(got))
		}
	})
}

func TestWrittenObjectIsFoundAfterAnotherClientMovedItToALaggingTerm(t *testing.T) {
	for name, skip := range map[string]func(*fixture){
		"a relist": func(f *fixture) { f.expire("tier=web") },
		"a move away from a failing informer": func(f *fixture) {
			f.refuse("tier=web", errUnavailable)
			f.expire("tier=web")
			f.use("tier")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(_ *testing.T, f *fixture) {
				u := f.use("tier=web", "team=a")
				f.pause("tier=web")
				f.pause("team=a")
				f.wrote(f.put("a", "tier=web"))
				moved := f.put("a", "team=a")

				skip(f)
				advance(longEnough)

				u.wantObjects(moved)
			})
		})
	}
}

func TestLookUpInOneTermDoesNotHideAnObjectThatMovedToAnother(t *testing.T) {
	withTwoTerms(t, func(f *fixture, u *user, a *corev1.Secret) {
		f.pause("tier=web")
		f.pause("tier=db")
		f.wroteWithNoResult("a") // it failed, and changed nothing
		if err := u.subscriptions[1].source.lookUp(f.t.Context(), keyOf(a)); err != nil {
			f.t.Fatalf("looking a up in tier=db: %v", err)
		}
		f.put("a", "tier=db")

		u.wantObjects(a) // looks it up in tier=web only
	})
}
