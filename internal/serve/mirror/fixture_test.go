package mirror

import (
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testSchema has one field, which is indexed.
var testSchema = selector.Custom(true, []string{".spec.nodeName"})

// never is a time so late that reading until then holds nothing back.
var never = time.Date(9999, time.January, 1, 0, 0, 0, 0, time.UTC)

func newObject(namespace, name string, rv uint64, node string, objectLabels ...selector.Term) *wire.Object {
	return &wire.Object{
		Attributes: selector.Attributes{Namespace: namespace, Name: name, Labels: objectLabels, Fields: []string{node}},
		Key:        wire.Key(namespace, name),
		RV:         rv,
		Raw:        make([]byte, 100),
	}
}

func newSelector(t rapid.TB, namespace, label, field string) *selector.Selector {
	t.Helper()
	parsed, err := labels.Parse(label)
	check(t, err)
	s, err := selector.New(testSchema, namespace, parsed, fields.ParseSelectorOrDie(field))
	check(t, err)
	return s
}

func check(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A fixture is a mirror that starts empty, with ways to write to it and read from it.
type fixture struct {
	*Mirror
	t          *testing.T
	everything *selector.Selector
}

const firstRV = 10

func newFixture(t *testing.T) fixture {
	return fixture{New(testSchema, firstRV, nil), t, newSelector(t, "", "", "")}
}

// write creates or updates an object in the namespace "a" for each name.
func (f fixture) write(names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.put(newObject("a", name, f.RV()+1, ""))
	}
}

func (f fixture) put(o *wire.Object) {
	f.t.Helper()
	old, err := f.Get(o.Key)
	check(f.t, err)
	if old == nil {
		check(f.t, f.Apply(watch.Added, o))
	} else {
		check(f.t, f.Apply(watch.Modified, o))
	}
}

func numbered(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = strconv.Itoa(i)
	}
	return names
}

// A watcher is a subscription that can wait for its wake.
type watcher struct {
	*Subscription
	woken chan struct{}
	wakes atomic.Int64
}

func (f fixture) watch(s *selector.Selector, rv uint64) *watcher {
	f.t.Helper()
	w, err := newWatcher(f.Mirror, s, rv)
	check(f.t, err)
	return w
}

func newWatcher(m *Mirror, s *selector.Selector, rv uint64) (w *watcher, err error) {
	w = &watcher{woken: make(chan struct{}, 1)}
	w.Subscription, err = m.Subscribe(s, rv, func() {
		w.wakes.Add(1)
		select {
		case w.woken <- struct{}{}:
		default:
		}
	})
	return w, err
}

// follow passes on each event, reading only when woken, until the subscription fails.
func (w *watcher) follow(handle func(Event)) error {
	for {
		events, more, err := w.Read(make([]Event, 0, 3), never)
		for _, e := range events {
			handle(e)
		}
		if err != nil {
			return err
		}
		if !more {
			<-w.woken
		}
	}
}

// names reads the events that are ready, and returns the names of their objects.
func (w *watcher) names() ([]string, error) {
	events, _, err := w.Read(make([]Event, 0, 1000), never)
	var names []string
	for _, e := range events {
		names = append(names, e.Object.Name)
	}
	return names, err
}
