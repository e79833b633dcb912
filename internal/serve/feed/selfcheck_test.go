package feed

import (
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestSelfCheckKeepsARightMirrorAndRefillsAWrongOne(t *testing.T) {
	for _, lost := range []string{"a", "b"} { // a change, and a creation
		withPool(t, PoolOptions{SelfCheckInterval: 10 * time.Second}, func(t *testing.T, x *fixture) {
			x.Put(fake.Secret("a"))
			s := x.watch(x.open())
			fake.Pass(15 * time.Second)
			x.must(x.expectChanges(s))
			x.expectCount("comparisons", isSelfCheck, 1)

			x.PutUnreported(fake.Secret(lost))
			x.Put(fake.Secret("c"))
			fake.Pass(15 * time.Second)

			if err := x.expectChanges(s, "ADDED c"); !apierrors.IsResourceExpired(err) || x.pool.Stats().Mismatches != 1 {
				t.Errorf("the watch has %v after %d mismatches, want 410 after one", err, x.pool.Stats().Mismatches)
			}
		})
	}
}

func TestNothingIsAppliedOrProvenAfterAFaultUntilAComparisonSucceeds(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		s := x.watch(f)
		recovered := x.Refuse(isSelfCheck, fake.ErrInternal)
		x.EndWatches(proxy.Any, fake.ErrNoAnswer)
		x.Put(fake.Secret("a"))
		fake.Pass(20 * time.Second)

		x.must(x.expectChanges(s))
		if err := f.ForRead().WaitFresh(t.Context(), now()); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("a consistent read got %v, want 503", err)
		}
		if n := x.Count(isSelfCheck); n > 8 {
			t.Errorf("a failing server was sent %d lists in 20 s", n)
		}

		recovered()
		fake.Pass(2 * maxCheckPause)
		x.must(x.expectChanges(s, "ADDED a"))
	})
}

func TestSelfCheckAfterCompactionComparesWithThePresent(t *testing.T) {
	for name, test := range map[string]struct {
		before, after func(*fixture) // the revision that the mirror is at
		wantErr       bool
		mismatches    int
	}{
		"nothing changed":       {},
		"later changes":         {after: func(x *fixture) { x.Put(fake.Secret("a"), fake.Secret("new")) }},
		"a later deletion":      {after: func(x *fixture) { x.Delete(fake.Secret("a")) }, wantErr: true},
		"a change was missed":   {before: func(x *fixture) { x.PutUnreported(fake.Secret("a")) }, wantErr: true, mismatches: 1},
		"a creation was missed": {before: func(x *fixture) { x.PutUnreported(fake.Secret("lost")) }, wantErr: true, mismatches: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
				x.PageLists(1)
				x.Put(fake.Secret("a"))
				f := x.open()
				if test.before != nil {
					test.before(x)
				}
				x.Put(fake.Secret("b"))
				fake.Pass(time.Second)
				x.Stall(isMirrorWatch)
				if test.after != nil {
					test.after(x)
				}
				x.WriteElsewhere()
				x.Compact()

				err := f.selfCheck()

				if mismatches := int(x.pool.Stats().Mismatches); (err != nil) != test.wantErr || mismatches != test.mismatches {
					t.Errorf("got %v after %d mismatches", err, mismatches)
				}
			})
		})
	}
}

func TestWatchOutlastsALostConnectionWhenOnlyEtcdHasCompactedTheRevision(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		x.Put(fake.Secret("a"))
		s := x.watch(x.open())
		x.Refuse(isSelfCheck, fake.ErrExpired)

		x.EndWatches(proxy.Any, fake.ErrNoAnswer)
		x.Put(fake.Secret("b"))
		fake.Pass(5 * time.Second)

		x.must(x.expectChanges(s, "ADDED b"))
		x.expectCount("comparisons", isSelfCheck, 1)
	})
}

func TestWatchFromAComparisonLosesNothingToARestore(t *testing.T) {
	for name, noticed := range map[string]bool{"while the revision is lower": true, "after the revision has caught up": false} {
		t.Run(name, func(t *testing.T) {
			withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
				writeElsewhere := func() {
					for range 10 {
						x.WriteElsewhere()
					}
				}
				backup := x.Put(fake.Secret("a"))
				source := x.open().ForRead()
				writeElsewhere()
				want := x.nowOf("", "", "")
				x.must(source.WaitFresh(t.Context(), want))
				snapshot, err := source.Snapshot(selector.Everything, want)
				x.must(err)
				s, err := source.Subscribe(selector.Everything, snapshot, func() {})
				x.must(err)

				x.EndWatches(proxy.Any, fake.ErrNoAnswer)
				if x.Restore(backup); noticed {
					fake.Pass(5 * time.Second)
				}
				x.Put(fake.Secret("below the cursor"))
				writeElsewhere()
				fake.Pass(5 * time.Second)

				if _, _, err := s.Read(make([]mirror.Event, 0, 4), time.Now()); !apierrors.IsResourceExpired(err) {
					t.Errorf("the watch got %v, want 410", err)
				}
			})
		})
	}
}
