package mirror

import (
	"context"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func TestWaitForReturnsOnceTheMirrorIsComplete(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(fixture, context.CancelFunc)
		want error
	}{
		"change":   {func(f fixture, _ context.CancelFunc) { f.write("y") }, nil},
		"bookmark": {func(f fixture, _ context.CancelFunc) { f.Advance(firstRV + 5) }, nil},
		"close":    {func(f fixture, _ context.CancelFunc) { f.Close(io.EOF) }, ErrClosed},
		"cancel":   {func(_ fixture, cancel context.CancelFunc) { cancel() }, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				results := make(chan error, 2)
				for range cap(results) {
					go func() { results <- f.WaitFor(ctx, firstRV+2) }()
				}
				synctest.Wait()
				f.write("x")
				synctest.Wait()
				if len(results) > 0 {
					t.Fatal("WaitFor returned one change early")
				}

				test.end(f, cancel)
				for range cap(results) {
					if err := <-results; !errors.Is(err, test.want) {
						t.Errorf("got %v, want %v", err, test.want)
					}
				}
			})
		})
	}
}

func TestClosedMirrorAnswersNothingAndStaysAsItIs(t *testing.T) {
	f := newFixture(t)
	f.Close(io.EOF)
	f.Advance(firstRV + 1)

	_, getErr := f.Get("a/x")
	_, snapshotErr := f.Snapshot(f.everything, Latest)
	_, subscribeErr := f.Subscribe(f.everything, firstRV, func() {})
	for call, err := range map[string]error{
		"Get": getErr, "Snapshot": snapshotErr, "Subscribe": subscribeErr,
		"Apply":   f.Apply(watch.Added, newObject("a", "x", firstRV+2, "")),
		"WaitFor": f.WaitFor(t.Context(), firstRV),
	} {
		if !errors.Is(err, ErrClosed) {
			t.Errorf("%s returned %v", call, err)
		}
	}
	if f.RV() != firstRV {
		t.Errorf("the mirror moved to %d", f.RV())
	}
}

func TestJournalKeepsAChangeForItsAgeAndNoLonger(t *testing.T) {
	for name, tidy := range map[string]func(fixture){
		"trim":  func(f fixture) { f.Trim(DefaultJournalSize) },
		"write": func(f fixture) { f.write("y") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				f.write("x")

				time.Sleep(JournalAge)
				tidy(f)
				_, err := f.Snapshot(f.everything, firstRV)
				check(t, err)

				time.Sleep(time.Nanosecond)
				tidy(f)
				if _, err = f.Snapshot(f.everything, firstRV); !apierrors.IsResourceExpired(err) {
					t.Errorf("before the change, got %v", err)
				}
				_, err = f.Snapshot(f.everything, firstRV+1)
				check(t, err)
			})
		})
	}
}

// kube-apiserver takes any bytes in the name of an RBAC object that is sent in
// protobuf. One that lists left out would be hidden from an audit.
func TestListHasObjectsWhoseNamesAreNotUTF8(t *testing.T) {
	label := selector.Term{Key: "app", Value: "1"}
	for _, namespace := range []string{"", "a"} {
		objects := []*wire.Object{newObject(namespace, "x", 1, "", label), newObject(namespace, "\xff\xff", 1, "", label)}
		for _, labelSelector := range []string{"", "app=1", "app in (1,2)"} {
			snapshot, err := New(testSchema, firstRV, objects).Snapshot(newSelector(t, namespace, labelSelector, ""), Latest)
			check(t, err)
			wantObjects(t, snapshot.List("", 0), objects)
			if got := snapshot.Remaining(objects[0].Key); got != 1 {
				t.Errorf("Remaining = %d, want 1", got)
			}
		}
	}
}

func TestListLooksOnlyAtTheNarrowestIndex(t *testing.T) {
	f := newFixture(t)
	for _, name := range numbered(200) {
		f.put(newObject("a", name, f.RV()+1, "n"+name, selector.Term{Key: "app", Value: "web"}, selector.Term{Key: "shard", Value: name}))
	}
	f.put(newObject("b", "7", f.RV()+1, "", selector.Term{Key: "app", Value: "web"}))

	for _, test := range []struct {
		namespace, label, field string
		want                    int
	}{
		{"b", "", "", 1},
		{"b", "app=web", "", 1},
		{"", "app=web,shard in (1,2,absent)", "", 2},
		{"", "app=web", "spec.nodeName=n1", 1},
		{"", "app=web", "metadata.name=7", 2},
		{"", "shard=1", "metadata.name=7", 1},
	} {
		snapshot, err := f.Snapshot(newSelector(t, test.namespace, test.label, test.field), Latest)
		check(t, err)
		got := 0
		for _, run := range snapshot.candidates(snapshot.keyRange("")) {
			got += len(slices.Collect(run))
		}
		if got != test.want {
			t.Errorf("%+v: looked at %d objects", test, got)
		}
	}
}

func TestReplacedObjectsAreLetGo(t *testing.T) {
	f := newFixture(t)
	f.Trim(0)
	names := numbered(2000)
	var replaced []weak.Pointer[wire.Object]
	for _, name := range names {
		o := newObject("a", name, f.RV()+1, "")
		f.put(o)
		replaced = append(replaced, weak.Make(o))
	}
	for _, name := range append(names, "last") {
		f.put(newObject("a", name, f.RV()+1, ""))
	}

	runtime.GC()

	if kept := slices.DeleteFunc(replaced, func(o weak.Pointer[wire.Object]) bool { return o.Value() == nil }); len(kept) > 0 {
		t.Errorf("%d of %d replaced objects are still in memory", len(kept), f.Stats().Objects)
	}
	runtime.KeepAlive(f)
}

// Each reader lists and then watches, as an informer does, while the writer runs.
func TestConcurrentReadersConvergeOnTheMirror(t *testing.T) {
	const seed, writes = 1, 3000
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	f := newFixture(t)

	selectors := make([]*selector.Selector, len(labelSelectors))
	views := make([]map[string]*wire.Object, len(selectors))
	var readers, subscribed sync.WaitGroup
	done := make(chan struct{})
	readers.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				f.readEveryWay()
			}
		}
	})

	objectNames := numbered(150)
	for i := range writes {
		if n := i / 100; i%100 == 0 && n < len(selectors) {
			selectors[n] = newSelector(t, "", labelSelectors[n], fieldSelectors[n%5])
			subscribed.Add(1)
			readers.Go(func() { views[n] = f.inform(selectors[n], subscribed.Done) })
		}
		pick := func(from []string) string { return from[random.IntN(len(from))] }
		o := newObject(pick(namespaces), pick(objectNames), f.RV()+1, pick(values), selector.Term{Key: "app", Value: pick(values)})
		if old, _ := f.Get(o.Key); old != nil && random.IntN(3) == 0 {
			check(t, f.Apply(watch.Deleted, o))
		} else {
			f.put(o)
		}
	}
	subscribed.Wait()
	var final []*Snapshot
	for _, s := range selectors {
		snapshot, err := f.Snapshot(s, Latest)
		check(t, err)
		final = append(final, snapshot)
	}
	close(done)
	f.Close(io.EOF)
	readers.Wait()

	for i, view := range views {
		var got []*wire.Object
		for _, key := range slices.Sorted(maps.Keys(view)) {
			got = append(got, view[key])
		}
		wantObjects(t, got, final[i].List("", 0))
	}
}

// inform returns what a list and a watch make of the mirror by the time it closes.
func (f fixture) inform(s *selector.Selector, subscribed func()) map[string]*wire.Object {
	var w *watcher
	snapshot, err := f.Snapshot(s, Latest)
	if err == nil {
		w, err = newWatcher(f.Mirror, s, snapshot.RV)
	}
	subscribed()
	if err != nil {
		f.t.Error(err)
		return nil
	}
	defer w.Close()

	view, rv := map[string]*wire.Object{}, snapshot.RV
	for _, o := range snapshot.List("", 0) {
		view[o.Key] = o
	}
	err = w.follow(func(e Event) {
		if held := view[e.Object.Key]; e.RV <= rv || e.RV > w.Progress() || (held == nil) != (e.Type == watch.Added) {
			f.t.Errorf("%+v cannot follow %+v at %d", e, held, rv)
		}
		if rv, view[e.Object.Key] = e.RV, e.Object; e.Type == watch.Deleted {
			delete(view, e.Object.Key)
		}
	})
	if !errors.Is(err, io.EOF) {
		f.t.Errorf("the watch ended with %v", err)
	}
	return view
}

// readEveryWay is there for the race detector.
func (f fixture) readEveryWay() {
	rv := f.RV()
	if snapshot, err := f.Snapshot(f.everything, max(firstRV, rv-5)); err == nil {
		snapshot.List("", 100)
		snapshot.Remaining("a/5")
	}
	if w, err := newWatcher(f.Mirror, f.everything, rv); err == nil {
		w.Close()
	}
	f.UnchangedSince(f.everything, time.Now())
	f.Trim(DefaultJournalSize)
	f.Stats()
	_ = f.WaitFor(f.t.Context(), rv+1) // the next write or the close ends it
}
