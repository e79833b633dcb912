package feed

import (
	"errors"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// now is what a consistent read asks for.
func now() Freshness { return Freshness{Match: Current, Arrived: time.Now()} }

func TestReadPaysOnlyForTheProofThatItNeeds(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		beforeTheFill := now()
		rv := x.Put(fake.Secret("a"))
		f := x.open()
		for _, want := range []Freshness{beforeTheFill, {Match: Any}, {Match: NotOlderThan, RV: rv}, {Match: Exact, RV: rv}} {
			x.must(f.ForRead().WaitFresh(t.Context(), want))
		}
		x.expectCount("barriers", isBarrier, 0)

		x.Put(fake.Secret("b"))
		x.must(f.ForRead().WaitFresh(t.Context(), now()))
		x.expectNames(f, "a", "b")
		x.expectCount("barriers", isBarrier, 1)
		x.expectCount("probes", proxy.IsProbe, 0)
	})
}

func TestReadersOfAQuietResourceShareOneProbe(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		f := x.open()
		rv, want := x.WriteElsewhere(), now()
		fake.Pass(time.Millisecond)

		var readers sync.WaitGroup
		for range 20 {
			readers.Go(func() {
				if err := f.ForRead().WaitFresh(t.Context(), want); err != nil || f.Mirror.RV() != rv {
					t.Errorf("got %v with the mirror at %d, want it at %d", err, f.Mirror.RV(), rv)
				}
			})
		}
		readers.Wait()
		fake.Pass(time.Minute)

		if n := x.Count(isBarrier); n > 2 { // the first reader's, and one for those who asked meanwhile
			t.Errorf("there were %d barriers", n)
		}
		x.expectCount("probes", proxy.IsProbe, 1)
	})
}

func TestProbeDoesNotMoveAMirrorPastAChangeThatItLacks(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		f := x.open()
		s := x.watch(f)
		release := x.Stall(isMirrorWatch)
		x.Put(fake.Secret("a"))
		x.WriteElsewhere()

		if err := f.ForRead().WaitFresh(t.Context(), now()); !errors.Is(err, ErrUnproven) {
			t.Errorf("a read of the stalled mirror got %v, want ErrUnproven", err)
		}
		release()
		x.awaitProof(f)
		x.must(x.expectChanges(s, "ADDED a"))
	})
}

// awaitProof reads once, which makes a feed whose probes have failed try another, and then requires a proof.
func (x *fixture) awaitProof(f *Feed) {
	_ = f.ForRead().WaitFresh(x.t.Context(), now())
	fake.Pass(proofTimeout)
	x.WriteElsewhere()
	x.must(f.ForRead().WaitFresh(x.t.Context(), now()))
}

func TestEndOfAProbeProvesNothingAndLeavesAComparisonWhateverTheBudget(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		f := x.open()
		x.StopBookmarks()
		filled := f.Mirror.RV()
		for _, within := range []time.Duration{ProbeTimeout + inFlightWait, inFlightWait} {
			rv, want := x.WriteElsewhere(), now()
			proof, err := f.Prove(t.Context(), want)
			if took := time.Since(want.Arrived); err != nil || proof.RV != rv || f.Mirror.RV() != filled || took > within {
				t.Errorf("got %+v, %v after %v with the mirror at %d; want %d within %v", proof, err, took, f.Mirror.RV(), rv, within)
			}
		}
	})
}

func TestOnlyAFewReadsAtOnceBypassTheProbe(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		f := x.open()
		var finish []func()
		expect := func(upstreamAnswers, wantProbed bool) {
			t.Helper()
			rv, want := x.WriteElsewhere(), now()
			want.Bypass = func(_ uint64, done func()) bool {
				if upstreamAnswers {
					finish = append(finish, done)
				}
				return upstreamAnswers
			}
			x.must(f.ForRead().WaitFresh(t.Context(), want))
			if probed := f.Mirror.RV() == rv; probed != wantProbed {
				t.Errorf("probed is %v, want %v", probed, wantProbed)
			}
		}

		expect(false, true) // and it takes up no place
		for range maxBypassing {
			expect(true, false)
		}
		expect(true, true)
		finish[0]()
		finish[0]()
		expect(true, false)
		expect(true, true)
	})
}

func TestFutureRevisionIsWaitedForAsLongAsByTheUpstream(t *testing.T) {
	withPool(t, noComparisons, func(t *testing.T, x *fixture) {
		f := x.open()
		next := Freshness{Match: NotOlderThan, RV: f.Mirror.RV() + 1}
		if err := f.ForRead().WaitFresh(t.Context(), next); !storage.IsTooLargeResourceVersion(err) {
			t.Errorf("got %v, want kube-apiserver's 504", err)
		}
		time.AfterFunc(FutureTimeout-time.Second, func() { x.Put(fake.Secret("a")) })
		x.must(f.ForRead().WaitFresh(t.Context(), next))
		x.expectNames(f, "a")
	})
}

func TestConsistentReadFailsWhenItsBarrierDoes(t *testing.T) {
	closed := func(err error) bool { return errors.Is(err, mirror.ErrClosed) }
	for name, test := range map[string]struct {
		fault func(*fixture)
		want  func(error) bool
	}{
		"outage":     {func(x *fixture) { x.GoAway() }, apierrors.IsServiceUnavailable},
		"no answer":  {func(x *fixture) { x.Hold(isBarrier) }, apierrors.IsServiceUnavailable},
		"lost grant": {func(x *fixture) { x.Refuse(isBarrier, fake.ErrForbidden) }, closed},
		"restore":    {func(x *fixture) { x.Restore(1) }, closed},
	} {
		withPool(t, noComparisons, func(t *testing.T, x *fixture) {
			x.Put(fake.Secret("a"))
			f := x.open()
			test.fault(x)
			if err := f.ForRead().WaitFresh(t.Context(), now()); !test.want(err) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
