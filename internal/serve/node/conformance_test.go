package node

// These tests hold every feed.Source to the same promises. They are here because only this
// package can see all four: a Feed, a view's Members, and the node's copy of each.

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func inGateway(x *fixture) view.NodeObjects {
	leases, err := access.New(x.t.Context(), x.client, access.Options{ReauthorizeAfter: time.Minute, OutageGrace: time.Minute})
	x.must(err)
	pool := feed.NewPool(x.client, x.resources, feed.PoolOptions{IdleTimeout: time.Hour, SelfCheckInterval: time.Hour, MemoryLimit: 1 << 30})
	projector := view.NewProjector(pool, x.resources, leases)
	fake.Run(x.t, func(ctx context.Context) { pool.Run(ctx, func() {}) })
	fake.Run(x.t, projector.Run)
	return projector
}

// withEachSource runs a test after a first list of each kind of source.
func withEachSource(t *testing.T, test func(*testing.T, *fixture)) {
	for name, keep := range map[string]keeper{"gateway": inGateway, "node": inCopies()} {
		t.Run(name, func(t *testing.T) {
			withObjects(t, keep, func(t *testing.T, x *fixture) {
				x.expectList(now(), "a", "b")
				test(t, x)
			})
		})
	}
}

func (x *fixture) resume(after feed.Freshness) (feed.Subscription, error) {
	source, err := x.open("watch", "")
	x.must(err)
	return source.Resume(x.t.Context(), selector.Everything, after, func() {})
}

// changes returns texts such as "ADDED a", and why the subscription has ended, or nil.
func changes(s feed.Subscription) (texts []string, _ error) {
	synctest.Wait()
	events, _, err := s.Read(make([]mirror.Event, 0, 100), time.Now())
	for _, e := range events {
		texts = append(texts, string(e.Type)+" "+e.Object.Name)
	}
	return texts, err
}

func (x *fixture) expectChanges(s feed.Subscription, want ...string) {
	x.t.Helper()
	if got, err := changes(s); err != nil || !slices.Equal(got, want) {
		x.t.Errorf("the changes are %q, %v; want %q", got, err, want)
	}
}

func TestSourceReflectsEveryWriteBeforeAConsistentRead(t *testing.T) {
	withEachSource(t, func(t *testing.T, x *fixture) {
		time.AfterFunc(2*time.Second, x.Stall(isFollowing))
		x.Delete(x.object("a"))
		written := x.Put(x.object("c"))
		x.WriteElsewhere()

		source, snapshot := x.expectList(now(), "b", "c")

		deleted, errDeleted := source.Get("default/a")
		created, errCreated := source.Get("default/c")
		x.must(errors.Join(errDeleted, errCreated))
		if deleted != nil || created == nil || snapshot.ResourceVersion < written || len(source.Warnings()) > 0 {
			t.Errorf("a is %v and c is %v, at %d with the warnings %q", deleted, created, snapshot.ResourceVersion, source.Warnings())
		}
	})
}

func TestSourceThatIsBehindIsNeverCalledFresh(t *testing.T) {
	for name, write := range map[string]func(*fixture){
		"creation": func(x *fixture) { x.Put(x.object("c")) },
		"change":   func(x *fixture) { x.Put(x.object("a")) },
		"deletion": func(x *fixture) { x.Delete(x.object("a")) },
	} {
		t.Run(name, func(t *testing.T) {
			withEachSource(t, func(t *testing.T, x *fixture) {
				x.Stall(isFollowing)
				write(x)
				if _, err := x.tryFresh("list", "", now()); !errors.Is(err, feed.ErrUnproven) {
					t.Errorf("got %v, want ErrUnproven", err)
				}
			})
		})
	}
}

func TestSourceGivesEachChangeAfterAListOnceAndInOrder(t *testing.T) {
	withEachSource(t, func(t *testing.T, x *fixture) {
		x.WriteElsewhere()
		source, snapshot := x.expectList(now(), "a", "b")
		x.Put(x.object("c"))
		synctest.Wait()

		var woken atomic.Bool
		subscribed, err := source.Subscribe(selector.Everything, snapshot, func() { woken.Store(true) })
		x.must(err)
		resumed, err := x.resume(feed.Freshness{Match: feed.Exact, RV: snapshot.ResourceVersion})
		x.must(err)
		x.expectChanges(subscribed, "ADDED c")
		x.Put(x.object("a"))
		x.Delete(x.object("c"))

		x.expectChanges(subscribed, "MODIFIED a", "DELETED c")
		x.expectChanges(resumed, "ADDED c", "MODIFIED a", "DELETED c")
		if !woken.Load() {
			t.Error("the subscriber was not woken")
		}
	})
}

func TestSourceResumesFromNowWithNoEarlierChange(t *testing.T) {
	withEachSource(t, func(_ *testing.T, x *fixture) {
		time.AfterFunc(time.Second, x.Stall(isFollowing))
		x.Put(x.object("c"))
		s, err := x.resume(now())
		x.must(err)

		x.Put(x.object("d"))
		time.Sleep(2 * time.Second)
		x.expectChanges(s, "ADDED d")
	})
}

func TestSourceDoesNotResumeFromBeforeItsHistory(t *testing.T) {
	withEachSource(t, func(t *testing.T, x *fixture) {
		if _, err := x.resume(feed.Freshness{Match: feed.Exact, RV: 1}); !apierrors.IsResourceExpired(err) {
			t.Errorf("got %v, want 410", err)
		}
	})
}

func TestSourceThatMissedChangesGivesTheDifferenceOr410(t *testing.T) {
	withEachSource(t, func(t *testing.T, x *fixture) {
		s, err := x.resume(now())
		x.must(err)

		comeBack := x.GoAway()
		x.Delete(x.object("a"))
		x.Put(x.object("c"))
		x.Compact()
		comeBack()
		time.Sleep(5 * time.Second)

		if got, err := changes(s); !apierrors.IsResourceExpired(err) && !slices.Equal(got, []string{"DELETED a", "ADDED c"}) {
			t.Errorf("the changes are %q, %v", got, err)
		}
		x.expectList(now(), "b", "c")
	})
}

func TestSourceKnowsWhetherItHasChangedSinceATime(t *testing.T) {
	withEachSource(t, func(t *testing.T, x *fixture) {
		before := now().Arrived
		time.Sleep(time.Second)
		x.Put(x.object("a"))
		source, _ := x.expectList(now(), "a", "b")

		if source.UnchangedSince(selector.Everything, before) || !source.UnchangedSince(selector.Everything, time.Now()) {
			t.Error("it should have changed since before the write, and not since after it")
		}
	})
}
