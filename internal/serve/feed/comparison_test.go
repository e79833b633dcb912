package feed

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestComparisonProvesAnEqualMirrorAndListsSeldomForOneThatIsStuck(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		x.Stall(isMirrorWatch)
		current := x.WriteElsewhere()
		if got, err := f.compare(t.Context(), time.Now()); got.RV != current || err != nil {
			t.Errorf("an equal mirror got %d, %v; want %d", got, err, current)
		}

		x.Put(fake.Secret("a"))
		time.Sleep(time.Millisecond)
		start := time.Now()
		_, err := f.compare(t.Context(), start)

		lists := x.Count(func(r *http.Request) bool { return r.URL.Query().Has("limit") })
		if took := time.Since(start); !errors.Is(err, ErrUnproven) || lists > 10 || took > proofTimeout {
			t.Errorf("a stuck mirror got %v after %v and %d lists", err, took, lists)
		}
	})
}

func TestComparedReadDoesNotSeeAnObjectThatCameAndWent(t *testing.T) {
	withPool(t, PoolOptions{}, func(t *testing.T, x *fixture) {
		f := x.open()
		x.StopBookmarks()
		release := x.Stall(isMirrorWatch)
		x.Put(fake.Secret("gone"))
		deleted := x.Delete(fake.Secret("gone"))
		source, want := f.ForRead(), now()
		x.must(source.WaitFresh(t.Context(), want))
		release()
		synctest.Wait()

		snapshot, err := source.Snapshot(selector.Everything, want)
		x.must(err)
		s, err := source.Subscribe(selector.Everything, snapshot, func() {})
		x.must(err)
		defer s.Close()

		events, _, err := s.Read(make([]mirror.Event, 0, 2), time.Now())
		if objects := snapshot.List("", 0); snapshot.ResourceVersion != deleted || len(objects)+len(events) > 0 || err != nil {
			t.Errorf("got %v at %d and then %v (error: %v), want nothing at %d", objects, snapshot.ResourceVersion, events, err, deleted)
		}
		if (Comparison{At: deleted - 2, RV: deleted}).Covers(deleted - 1) {
			t.Error("the state in which the object existed counts as proven")
		}
	})
}
