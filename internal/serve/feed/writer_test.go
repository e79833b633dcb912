package feed

import (
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestReadersShareOneFillAndTheChangesAfterIt(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		x.Put(fake.Secret("a"), fake.Secret("b"))
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() { x.expectNames(x.open(), "a", "b") })
		}
		readers.Wait()
		s := x.watch(x.open())

		x.Put(fake.Secret("c"), fake.Secret("a"))
		x.Delete(fake.Secret("b"))
		fake.Pass(0)

		x.must(x.expectChanges(s, "ADDED c", "MODIFIED a", "DELETED b"))
		x.expectCount("watches", proxy.IsWatch, 1)
	})
}

func TestFillThatIsCutShortServesNothing(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		x.Put(fake.Secret("a"), fake.Secret("b"))
		x.StallStatesAfter(1)
		time.AfterFunc(time.Second, func() { x.EndWatches(proxy.Any, io.EOF) })
		if _, err := x.tryOpen("secrets"); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("Open failed with %v, want 503", err)
		}

		x.StallStatesAfter(0)
		fake.Pass(time.Second)
		x.expectNames(x.open(), "a", "b")
	})
}

func TestFillWaitsForAWatchCacheThatIsStarting(t *testing.T) {
	withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
		x.Put(fake.Secret("a"))
		time.AfterFunc(5*time.Second, x.Refuse(proxy.IsWatch, fake.ErrOverloaded))
		x.expectNames(x.open(), "a")
	})
}

func TestRefusedResourceIsNotAskedForAgainAtOnce(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		grant := x.Refuse(proxy.IsWatch, fake.ErrForbidden)
		for range 3 {
			_, err := x.tryOpen("secrets")
			if refusal, ok := errors.AsType[*NotMirroredError](err); !ok || refusal.Kind != status.NotPermitted {
				t.Errorf("Open failed with %v, want a NotMirroredError", err)
			}
			fake.Pass(time.Second)
		}
		x.expectCount("fills", fake.IsFill, 1)

		grant()
		fake.Pass(refusedRetryInterval)
		x.open()
	})
}

func TestRefusalByAServerThatIsStartingIsAnOutage(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		s := x.watch(x.open())
		x.SetReady(false)
		started := x.Refuse(proxy.IsWatch, fake.ErrForbidden)
		x.EndWatches(proxy.Any, fake.ErrNoAnswer)
		if _, err := x.tryOpen("pods"); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("a fill failed with %v, want 503", err)
		}
		fake.Pass(3 * time.Second)

		started()
		x.Put(fake.Secret("a"))
		fake.Pass(time.Second)
		x.must(x.expectChanges(s, "ADDED a"))
	})
}

func TestMirrorThatMayNoLongerBeWatchedStops(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		s := x.watch(f)
		x.Refuse(proxy.IsWatch, fake.ErrForbidden)
		x.EndWatches(proxy.Any, io.EOF)
		fake.Pass(time.Second)

		if _, refused := x.pool.Peek(f.Resource, wire.Protobuf); !refused || !errors.Is(x.expectChanges(s), io.EOF) {
			t.Errorf("refused is %v and the watch has %v, want true and a clean end", refused, x.expectChanges(s))
		}
	})
}

func TestWatchIsResumedWithoutAGapAndComparedOnlyAfterAFault(t *testing.T) {
	for how, comparisons := range map[error]int{io.EOF: 0, fake.ErrNoAnswer: 1, fake.ErrInternal: 1} {
		withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
			s := x.watch(x.open())
			x.Put(fake.Secret("before"))
			fake.Pass(0)

			x.EndWatches(proxy.Any, how)
			x.Put(fake.Secret("between"))
			x.Delete(fake.Secret("between"))
			fake.Pass(5 * time.Second)

			x.must(x.expectChanges(s, "ADDED before", "ADDED between", "DELETED between"))
			x.expectCount("fills", fake.IsFill, 1)
			x.expectCount("comparisons", isSelfCheck, comparisons)
		})
	}
}

func TestMirrorThatCannotBeFollowedEndsItsWatchesWith410AndIsRefilled(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(x *fixture, before uint64)
		want      []string
	}{
		"compaction": {func(x *fixture, _ uint64) { x.Put(fake.Secret("c")); x.Compact() }, []string{"a", "b", "c"}},
		"restore":    {func(x *fixture, before uint64) { x.Restore(before) }, []string{"a"}},
		"restore, and writes past the mirror's revision": {
			func(x *fixture, before uint64) { x.Restore(before); x.Put(fake.Secret("c"), fake.Secret("d")) }, []string{"a", "c", "d"},
		},
		"restore, and writes elsewhere": {func(x *fixture, before uint64) { x.Restore(before); x.WriteElsewhere() }, []string{"a"}},
		"another release":               {func(x *fixture, _ uint64) { x.SetRelease("v1.38.0") }, []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
				before := x.Put(fake.Secret("a"))
				x.Put(fake.Secret("b"))
				s := x.watch(x.open())

				comeBack := x.GoAway()
				test.meanwhile(x, before)
				comeBack()
				fake.Pass(3 * time.Second)

				if err := x.expectChanges(s); !apierrors.IsResourceExpired(err) {
					t.Errorf("the watch has %v, want 410", err)
				}
				x.expectNames(x.open(), test.want...)
			})
		})
	}
}

func TestPatchReleaseKeepsTheMirror(t *testing.T) {
	withPool(t, PoolOptions{}, func(_ *testing.T, x *fixture) {
		s := x.watch(x.open())
		x.SetRelease("v1.37.9-eks-1")
		x.EndWatches(proxy.Any, io.EOF)
		fake.Pass(time.Second)
		x.must(x.expectChanges(s))
	})
}

func TestFieldIsAcceptedOnlyIfTheUpstreamsReleaseHasIt(t *testing.T) {
	for release, want := range map[string]bool{"v1.37.0": true, "v1.36.4": false, "unknown": false} {
		withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
			x.SetRelease(release)
			f, err := x.pool.Open(t.Context(), x.pool.catalog.Find("resourceslices.resource.k8s.io"), wire.JSON)
			x.must(err)
			if got := f.UpstreamAccepts(fields.OneTermEqualSelector("spec.pool.name", "a")); got != want {
				t.Errorf("%s accepts spec.pool.name: %v, want %v", release, got, want)
			}
		})
	}
}
