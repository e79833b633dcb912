package feed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// nowOf is what a consistent read of some Secrets asks for, a moment after it arrived.
func (x *fixture) nowOf(namespace, label, field string) Freshness {
	x.t.Helper()
	byLabel, err := labels.Parse(label)
	x.must(err)
	want := now()
	want.Selector, err = selector.New(selector.BuiltIn(secrets.GroupResource()), namespace, byLabel, fields.ParseSelectorOrDie(field))
	x.must(err)
	time.Sleep(time.Microsecond)
	return want
}

func (x *fixture) nowOfName(name string) Freshness {
	return x.nowOf("default", "", "metadata.name="+name)
}

func (x *fixture) putSecrets(n int) {
	for i := range n {
		x.Put(fake.Secret(fmt.Sprint("s", i)))
	}
}

func TestReadIsProvenAtOnceByOneListOfItsOwnScope(t *testing.T) {
	for _, test := range []struct{ namespace, label, field, want string }{
		{"", "", "", "/api/v1/secrets?limit=5000"},
		{"default", "", "type=tls", "/api/v1/namespaces/default/secrets?limit=5000"},
		{"", "", "metadata.namespace=default", "/api/v1/namespaces/default/secrets?limit=5000"},
		{"default", "a=b", "metadata.name=a", "/api/v1/namespaces/default/secrets?fieldSelector=metadata.name%3Da&limit=5000"},
		{"", "!a", "", "/api/v1/secrets?labelSelector=%21a&limit=5000"},
		// What cannot be a name stays out of the gateway's own request.
		{"", "", "metadata.namespace=../../nodes,metadata.name=a/b", "/api/v1/secrets?limit=5000"},
	} {
		withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
			x.Put(fake.Secret("a"))
			f := x.open()
			rv, want := x.WriteElsewhere(), x.nowOf(test.namespace, test.label, test.field)

			proof, err := f.Prove(t.Context(), want)

			if took := time.Since(want.Arrived); err != nil || proof.RV != rv || took > time.Millisecond {
				t.Errorf("%+v got %+v, %v after %v", test, proof, err, took)
			}
			if got := x.Last(isComparison).URL.RequestURI(); got != test.want {
				t.Errorf("%+v was compared with %s", test, got)
			}
			x.expectCount("comparisons", isComparison, 1)
			x.expectCount("barriers", isBarrier, 0)
		})
	}
}

func TestReadWaitsOnlyForTheChangesInItsScope(t *testing.T) {
	for name, change := range map[string]func(*fixture) uint64{
		"created":  func(x *fixture) uint64 { return x.Put(fake.Secret("new")) },
		"modified": func(x *fixture) uint64 { return x.Put(fake.Secret("old")) },
		"deleted":  func(x *fixture) uint64 { return x.Delete(fake.Secret("old")) },
		"replaced": func(x *fixture) uint64 { x.Delete(fake.Secret("old")); return x.Put(fake.Secret("new")) },
	} {
		withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
			x.Put(fake.Secret("old"), fake.Secret("other"))
			f := x.open()
			time.AfterFunc(time.Second, x.Stall(isMirrorWatch))
			changed, start := change(x), time.Now()
			x.WriteElsewhere()

			if _, err := f.Prove(t.Context(), x.nowOfName("other")); err != nil || time.Since(start) > time.Millisecond {
				t.Errorf("%s: a read of another name got %v after %v", name, err, time.Since(start))
			}
			if proof, err := f.Prove(t.Context(), x.nowOf("default", "", "")); err != nil || proof.At != changed {
				t.Errorf("%s: a read of the namespace got %+v, %v; want the state at %d", name, proof, err, changed)
			}
			x.expectCount("comparisons", isComparison, 2)
		})
	}
}

func TestStuckMirrorIsWaitedForOnlyOnceByReadsThatCanBeForwarded(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		x.Stall(isMirrorWatch)
		x.Put(fake.Secret("a"))

		for _, within := range []time.Duration{1100 * time.Millisecond, 50 * time.Millisecond} {
			want := x.nowOfName("a")
			if _, err := f.Prove(upstream.WithPatience(t.Context(), time.Second), want); !errors.Is(err, upstream.ErrSlow) || time.Since(want.Arrived) > within {
				t.Errorf("got %v after %v, want ErrSlow within %v", err, time.Since(want.Arrived), within)
			}
		}
		if _, err := f.Prove(t.Context(), x.nowOfName("a")); !errors.Is(err, ErrUnproven) {
			t.Errorf("a read that cannot be forwarded got %v, want ErrUnproven", err)
		}
	})
}

func TestComparedReadDoesNotSeeAnObjectThatCameAndWent(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		release := x.Stall(isMirrorWatch)
		created := x.Put(fake.Secret("gone"))
		deleted := x.Delete(fake.Secret("gone"))
		latest := x.WriteElsewhere()
		source, want := f.ForRead(), x.nowOf("default", "", "")
		x.must(source.WaitFresh(t.Context(), want))
		proof, err := f.Prove(t.Context(), want)
		x.must(err)
		release()
		synctest.Wait()

		snapshot, err := source.Snapshot(selector.Everything, want)
		x.must(err)
		s, err := source.Subscribe(selector.Everything, snapshot, func() {})
		x.must(err)
		defer s.Close()

		events, _, err := s.Read(make([]mirror.Event, 0, 2), time.Now())
		if objects := snapshot.List("", 0); snapshot.ResourceVersion != latest || len(objects)+len(events) > 0 || err != nil {
			t.Errorf("got %v at %d and then %v (error: %v), want nothing at %d", objects, snapshot.ResourceVersion, events, err, latest)
		}
		if f.Holds(proof, created) || !f.Holds(proof, deleted) {
			t.Errorf("the proof holds while the object exists: %v, and afterwards: %v", f.Holds(proof, created), f.Holds(proof, deleted))
		}
	})
}

func TestComparisonIsReusedOnlyForItsScopeAndRevision(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		earlier, rv := x.WriteElsewhere(), x.WriteElsewhere()
		first := x.nowOf("default", "", "")
		at := func(match Match, rv uint64, of Freshness) Freshness {
			return Freshness{Match: match, RV: rv, Selector: of.Selector}
		}
		expect := func(want Freshness, lists int) {
			t.Helper()
			before := x.Count(proxy.Any)
			x.must(f.ForRead().WaitFresh(t.Context(), want))
			if got := x.Count(proxy.Any) - before; got != lists {
				t.Errorf("%+v took %d requests, want %d", want, got, lists)
			}
		}

		expect(first, 1)
		expect(first, 0)
		expect(at(Exact, rv, first), 0) // as for a later page
		expect(at(NotOlderThan, earlier, x.nowOfName("a")), 0)
		expect(at(NotOlderThan, earlier, x.nowOf("other", "", "")), 1)
		expect(x.nowOfName("a"), 1)
		expect(at(Exact, earlier, first), 2) // a barrier and a probe
	})
}

func TestLargeScopeIsListedOnlyIfItsBarrierShowsANewRevision(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		x.putSecrets(cheapRound)
		f := x.open()
		for _, step := range []struct {
			write       bool
			comparisons int
		}{{false, 0}, {true, 1}, {false, 1}, {true, 2}} {
			if step.write {
				x.WriteElsewhere()
			}
			x.must(f.ForRead().WaitFresh(t.Context(), x.nowOf("", "", "")))
			x.expectCount("comparisons", isComparison, step.comparisons)
		}
		if match := x.Last(isComparison).URL.Query().Get("resourceVersionMatch"); match != "NotOlderThan" {
			t.Errorf("the list after a barrier has the match %q, and so waits for the upstream's timer", match)
		}
	})
}

func TestUpstreamWorkDoesNotGrowWithTheReaders(t *testing.T) {
	const seconds = 5
	for _, perSecond := range []int{100, 1000} {
		withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
			x.putSecrets(50)
			f := x.open()
			x.Rewrite = func(_ *http.Request, body []byte) []byte {
				time.Sleep(25 * time.Millisecond)
				return body
			}
			var readers sync.WaitGroup
			for i := range seconds * perSecond {
				time.Sleep(time.Second / time.Duration(perSecond))
				if i%(perSecond/20) == 0 {
					x.WriteElsewhere()
				}
				readers.Go(func() {
					want := x.nowOfName(fmt.Sprint("s", i%50))
					if _, err := f.Prove(t.Context(), want); err != nil || time.Since(want.Arrived) > 2*roundInterval {
						t.Errorf("a read got %v after %v", err, time.Since(want.Arrived))
					}
				})
			}
			readers.Wait()

			if lists, most := x.Count(isComparison)+x.Count(isBarrier), int(seconds*time.Second/roundInterval)+roundBurst+3; lists > most {
				t.Errorf("%d readers a second cost %d lists, want at most %d", perSecond, lists, most)
			}
			x.expectCount("probes", proxy.IsProbe, 0)
		})
	}
}

func TestReaderInALoopIsNotHeldUp(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f, start := x.open(), time.Now()
		for range 10 * roundBurst {
			x.WriteElsewhere()
			x.must(f.ForRead().WaitFresh(t.Context(), x.nowOfName("a")))
		}
		if took := time.Since(start); took > roundInterval {
			t.Errorf("the reads took %v", took)
		}
	})
}

func TestWatchesThatOpenOneByOneShareRounds(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		const seconds, perSecond = 5, 40
		f := x.open()
		var readers sync.WaitGroup
		for i := range seconds * perSecond {
			time.Sleep(time.Second / perSecond)
			x.WriteElsewhere()
			readers.Go(func() {
				want := x.nowOfName(fmt.Sprint("s", i))
				want.OpensWatch = true
				if _, err := f.Prove(t.Context(), want); err != nil || time.Since(want.Arrived) > 2*roundInterval {
					t.Errorf("a watch got %v after %v", err, time.Since(want.Arrived))
				}
			})
		}
		readers.Wait()

		if lists, most := x.Count(isComparison)+x.Count(isBarrier), int(seconds*time.Second/roundInterval)+roundBurst+1; lists > most {
			t.Errorf("the watches cost %d lists, want at most %d", lists, most)
		}
	})
}

func TestClientThatListsInALoopLeavesSomeBudgetForWatches(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		x.putSecrets(6)
		f := x.open()
		x.Rewrite = func(r *http.Request, body []byte) []byte {
			if !proxy.IsWatch(r) {
				time.Sleep(2300 * time.Microsecond)
			}
			return body
		}
		bypass := func(_ uint64, done func()) bool { time.Sleep(2300 * time.Microsecond); done(); return true }
		ctx, cancel := context.WithCancel(t.Context())
		var all, watches sync.WaitGroup
		all.Go(func() {
			for ctx.Err() == nil {
				x.WriteElsewhere()
				time.Sleep(50 * time.Millisecond)
			}
		})
		all.Go(func() {
			for ctx.Err() == nil {
				want := x.nowOf("default", "", "")
				want.Bypass = bypass
				_, _ = f.Prove(ctx, want)
			}
		})
		time.Sleep(3 * time.Second)
		for i := range 6 {
			watches.Go(func() {
				want := x.nowOfName(fmt.Sprint("s", i))
				want.OpensWatch, want.Bypass = true, bypass
				if _, err := f.Prove(t.Context(), want); err != nil || time.Since(want.Arrived) > 500*time.Millisecond {
					t.Errorf("a watch got %v after %v", err, time.Since(want.Arrived))
				}
			})
		}
		watches.Wait()
		cancel()
		all.Wait()
		time.Sleep(time.Second)
	})
}

func TestReadPastTheBudgetIsAnsweredElsewhereFromItsBarrier(t *testing.T) {
	withPool(t, PoolOptions{ComparisonBudget: requestCost * 6 / 5}, func(t *testing.T, x *fixture) {
		f := x.open()
		for i := range 3 {
			var bypassed, wantBypassed uint64
			rv, want := x.WriteElsewhere(), x.nowOfName("a")
			want.Bypass = func(notOlderThan uint64, done func()) bool {
				bypassed = notOlderThan
				done()
				return true
			}
			if x.must(f.ForRead().WaitFresh(t.Context(), want)); i == 2 {
				wantBypassed = rv
			}
			if bypassed != wantBypassed {
				t.Errorf("read %d was answered elsewhere from %d, want %d", i, bypassed, wantBypassed)
			}
		}
		x.expectCount("comparisons", isComparison, 2)
	})
}

func TestManyReadsThatAskInTurnShareOneComparison(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		arrived := time.Now()
		for i := range 100 {
			x.WriteElsewhere()
			want := x.nowOf(fmt.Sprint("namespace-", i), "", "metadata.name=a")
			want.Arrived, want.OneOfMany = arrived, true
			x.must(f.ForRead().WaitFresh(t.Context(), want))
		}
		x.expectCount("comparisons", isComparison, 1)
	})
}
