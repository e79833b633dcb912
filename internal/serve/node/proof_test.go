package node

import (
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func (x *fixture) expectProofs(want int) {
	x.t.Helper()
	if got, open := x.Count(isProof), x.Open(isProof); got != want || open > 0 {
		x.t.Errorf("there were %d comparisons and %d are open, want %d and none", got, open, want)
	}
}

func TestReadersOfAQuietCopyShareOneComparisonAndDoNotWait(t *testing.T) {
	withObjects(t, inCopies(), func(t *testing.T, x *fixture) {
		x.expectList(feed.Freshness{Match: feed.Any, Arrived: time.Now()}, "a", "b")
		x.expectProofs(0)

		rv, want := x.WriteElsewhere(), now()
		start := now().Arrived
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				if _, snapshot := x.expectList(want, "a", "b"); snapshot.ResourceVersion != rv || !snapshot.OnePage || time.Since(start) > 0 {
					t.Errorf("got %+v after %v, want one page at %d at once", snapshot, time.Since(start), rv)
				}
			})
		}
		readers.Wait()
		x.expectProofs(1)
	})
}

func TestCopyThatIsAheadOfTheComparisonIsFresh(t *testing.T) {
	withObjects(t, inCopies(), func(_ *testing.T, x *fixture) {
		release := x.Stall(isProof)
		time.AfterFunc(time.Second, func() { x.Put(x.object("a"), x.object("c")) })
		time.AfterFunc(2*time.Second, release)

		x.expectList(now(), "a", "b", "c")
		x.expectProofs(1)
	})
}

func TestCopyOfAnotherHistoryIsNotFreshForItsGreaterVersions(t *testing.T) {
	withObjects(t, inCopies(), func(_ *testing.T, x *fixture) {
		backup := x.WriteElsewhere()
		x.Put(x.object("c"))
		x.expectList(now(), "a", "b", "c")

		x.EndWatches(proxy.Any, fake.ErrNoAnswer)
		x.Restore(backup)

		x.expectList(now(), "a", "b")
	})
}

func TestCutOffNodeAnswersWithAWarningThatGivesTheAge(t *testing.T) {
	for name, cutOff := range map[string]func(*fixture) (reconnect func()){
		"no answer":       (*fixture).GoAway,
		"gateway has 503": func(x *fixture) func() { return x.Refuse(proxy.IsWatch, fake.ErrUnavailable) },
	} {
		t.Run(name, func(t *testing.T) {
			withObjects(t, inCopies(), func(t *testing.T, x *fixture) {
				time.Sleep(10 * time.Second)
				x.expectList(now(), "a", "b")
				reconnect := cutOff(x)
				x.EndWatches(proxy.Any, fake.ErrNoAnswer)
				x.Put(x.object("c"))
				time.Sleep(40 * time.Second)

				source, _ := x.expectList(now(), "a", "b")
				if warning := strings.Join(source.Warnings(), ""); !strings.HasPrefix(warning, "299 - ") || !strings.Contains(warning, " 40s ago") {
					t.Errorf("the warning is %q", warning)
				}

				reconnect()
				time.Sleep(100 * time.Millisecond)
				start := time.Now()
				if source, _ = x.expectList(now(), "a", "b", "c"); len(source.Warnings()) > 0 || time.Since(start) > time.Second {
					t.Errorf("once it is back, the answer took %v and has the warnings %q", time.Since(start), source.Warnings())
				}
			})
		})
	}
}

func TestUpstreamThatIsThereButGivesNoProofIsNotAnOutage(t *testing.T) {
	withObjects(t, inCopies(), func(t *testing.T, x *fixture) {
		x.Refuse(isProof, fake.ErrOverloaded)
		if _, err := x.tryFresh("list", "", now()); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("got %v, want 503", err)
		}
	})
}

func TestCopyThatMayNoLongerBeKeptIsNotServed(t *testing.T) {
	withObjects(t, inCopies(), func(t *testing.T, x *fixture) {
		x.Refuse(proxy.IsWatch, fake.ErrForbidden)
		x.EndWatches(proxy.Any, fake.ErrForbidden)
		time.Sleep(time.Second)
		if _, err := x.open("list", ""); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("got %v, want 503", err)
		}
	})
}

func TestCachedGetNeedsNoProofOnlyForAnObjectInACopyThatIsFollowing(t *testing.T) {
	get := func(x *fixture, name string) feed.Source {
		source, err := x.tryFresh("get", "default/"+name, now())
		x.must(err)
		return source
	}
	withObjects(t, inCopies("pods", "secrets"), func(t *testing.T, x *fixture) {
		get(x, "a")
		x.expectProofs(0)
		get(x, "c")
		x.expectProofs(1)

		x.GoAway()
		if len(get(x, "a").Warnings()) == 0 {
			t.Error("a get while cut off has no warning")
		}
	})
	withObjects(t, inCopies("nodes"), func(_ *testing.T, x *fixture) {
		get(x, "a")
		x.expectProofs(1)
	})
}

func TestChangeThatIsHalfAppliedToMembersProvesNothing(t *testing.T) {
	withObjects(t, inCopies(), func(_ *testing.T, x *fixture) {
		// A subscriber is woken once the mirror has a change, and before Members have its version.
		source, snapshot := x.expectList(now(), "a", "b")
		s, err := source.Subscribe(selector.Everything, snapshot, func() { time.Sleep(100 * time.Millisecond) })
		x.must(err)
		defer s.Close()

		x.Put(x.object("c"))

		x.expectList(now(), "a", "b", "c")
	})
}
