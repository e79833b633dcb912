package robustness

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// The truth is what a direct watch on kube-apiserver has seen.
//
// A restarted kube-apiserver cannot replay what a watch missed, so the writers
// pause whenever it is down. That nothing was missed is checked twice: the watch
// must match the writers' own responses one for one, and each time it begins, a
// list must equal what has been recorded.
type truth struct {
	client dynamic.Interface
	stop   func() // ends the watches

	mu     sync.Mutex // guards the fields below
	epochs []*epoch
	oldest int    // the first epoch that a gateway may still answer from
	stamp  uint64 // the last that a write was given
	// finished holds the revision of the latest write that is known to have finished.
	finished map[resource]uint64
	// unmatched adds 1 for a write that a writer has had acknowledged, and subtracts 1 for one
	// that the direct watch has seen. An entry is removed when it reaches 0.
	unmatched map[receipt]int
}

// A receipt names a write. A deletion has no revision in its response, so its
// object has only a key.
type receipt struct {
	resource resource
	object
}

// A moment is a time during a read, with how far the epochs and the writes had come by then.
type moment struct {
	time.Time
	epoch, oldest int
	finished      uint64 // for the resource of the read
	stamp         uint64 // a write with a higher one began later
}

func recordTruth(t *testing.T, client dynamic.Interface) *truth {
	t.Helper()
	first := &epoch{timelines: map[resource]*timeline{pods: newTimeline(), widgets: newTimeline(), gadgets: newTimeline()}}
	tr := &truth{client: client, epochs: []*epoch{first}, finished: map[resource]uint64{}, unmatched: map[receipt]int{}}
	tr.follow(t)
	t.Cleanup(func() { tr.stop() })
	return tr
}

// follow begins the watches. The writers must be paused.
func (tr *truth) follow(t *testing.T) {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	tr.stop = func() {
		cancel()
		running.Wait()
	}
	for _, r := range resources {
		client := tr.client.Resource(r.GroupVersionResource)
		var list *unstructured.UnstructuredList
		eventually(t, func() (err error) {
			list, err = client.List(ctx, metav1.ListOptions{})
			return err
		})
		var listed []object
		for i := range list.Items {
			listed = append(listed, objectOf(&list.Items[i]))
		}
		if err := differences(listed, tr.state(all(r))); err != nil {
			t.Fatalf("the record is incomplete, going by kube-apiserver's list of %s: %v", r.Resource, err)
		}

		w, err := watchtools.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &cache.ListWatch{WatchFuncWithContext: client.Watch})
		must(t, err)
		running.Go(func() {
			// After an error event the watch ends, and awaitComplete reports what is missing.
			for e := range w.ResultChan() {
				if u, ok := e.Object.(*unstructured.Unstructured); ok && e.Type != watch.Error {
					tr.see(r, e.Type, u)
				}
			}
		})
	}
}

func (tr *truth) see(r resource, kind watch.EventType, u *unstructured.Unstructured) {
	node, _, _ := unstructured.NestedString(u.Object, "spec", "nodeName")
	v := &version{objectOf(u), u.GetLabels(), fields.Set{
		"metadata.namespace": u.GetNamespace(), "metadata.name": u.GetName(), "spec.nodeName": node,
	}}

	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.finished[r] = max(tr.finished[r], v.rv)
	if kind == watch.Deleted {
		tr.current().timelines[r].record(v.key, v.rv, nil)
		tr.match(receipt{r, object{key: v.key}}, -1)
		return
	}
	tr.current().timelines[r].record(v.key, v.rv, v)
	if u.GetDeletionTimestamp() == nil { // deleting a pod is two changes for one request
		tr.match(receipt{r, v.object}, -1)
	}
}

// acknowledge records a write that kube-apiserver has confirmed to a writer.
func (tr *truth) acknowledge(r receipt) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.finished[r.resource] = max(tr.finished[r.resource], r.rv)
	tr.match(r, +1)
}

func (tr *truth) match(r receipt, n int) {
	if tr.unmatched[r] += n; tr.unmatched[r] == 0 {
		delete(tr.unmatched, r)
	}
}

// awaitComplete returns once every write is recorded. The writers must be paused.
func (tr *truth) awaitComplete(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		tr.mu.Lock()
		defer tr.mu.Unlock()
		if len(tr.unmatched) > 0 {
			return fmt.Errorf("the direct watch and the writers' responses disagree on %v", tr.unmatched)
		}
		return nil
	})
}

func (tr *truth) current() *epoch { return tr.epochs[len(tr.epochs)-1] }

// fork ends the epoch at one revision, and begins the next from an earlier one.
func (tr *truth) fork(reached, backedUp uint64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	next := &epoch{timelines: map[resource]*timeline{}}
	for r, timeline := range tr.current().timelines {
		next.timelines[r] = timeline.upTo(backedUp)
		tr.finished[r] = next.timelines[r].head()
	}
	tr.current().revision = reached
	tr.epochs = append(tr.epochs, next)
}

// retireEpochs says that from now on only the current epoch may show in an answer.
func (tr *truth) retireEpochs() {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.oldest = len(tr.epochs) - 1
}

// snapshot returns the record, given the revision that etcd has reached. Nothing may
// be written while it is in use.
func (tr *truth) snapshot(reached uint64) []*epoch {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.current().revision = reached
	return slices.Clone(tr.epochs)
}

func (tr *truth) nextStamp() uint64 {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.stamp++
	return tr.stamp
}

func (tr *truth) now(r resource) moment {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return moment{time.Now(), len(tr.epochs) - 1, tr.oldest, tr.finished[r], tr.stamp}
}

// state returns what s selects now.
func (tr *truth) state(s selection) []object {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.current().timelines[s.resource].state(s, math.MaxUint64)
}
