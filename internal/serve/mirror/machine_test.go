package mirror

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// In byte order, "a-b/" comes before "a/" and "a0/" straight after it. A name that
// was sent in protobuf need not be UTF-8.
var (
	namespaces = []string{"a", "a-b", "a0"}
	names      = []string{"x", "x-y", "\xff"}
	values     = []string{"1", "2", ""}

	labelSelectors = []string{"", "app=1", "app in (1,2)", "app=1,tier=2", "app in (2,),tier in (1,2)", "app", "!tier", "app!=1", "app="}
	fieldSelectors = []string{
		"", "", "spec.nodeName=1", "spec.nodeName=", "spec.nodeName!=1", "metadata.name=x", "metadata.name=x,spec.nodeName=2",
		"metadata.namespace=a", "metadata.namespace!=a",
	}
)

func TestMirrorAgreesWithItsModel(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newMachine(t)
			t.Repeat(rapid.StateMachineActions(m))
			m.finish(t)
		})
	})
}

// A machine does the same to a mirror and its model. Each exported method is an
// action, and Check runs after each.
type machine struct {
	mirror     *Mirror
	model      model
	namespaces []string // just "" if the resource has none
	readers    []*reader
	held       []heldSnapshot
}

// A reader is a subscription, and what its owner knows.
type reader struct {
	*watcher
	selector *selector.Selector
	readTo   uint64 // no match up to here is outstanding
	progress uint64
	// waiting is whether Read last said that no more is ready, and wakesThen the count of wakes then.
	waiting   bool
	wakesThen int64
}

type heldSnapshot struct {
	*Snapshot
	want []*wire.Object
}

func newMachine(t *rapid.T) *machine {
	m := &machine{
		model:      model{start: time.Now(), first: firstRV, rv: firstRV, journalLimit: DefaultJournalSize},
		namespaces: rapid.SampledFrom([][]string{namespaces, namespaces, {""}}).Draw(t, "namespaces"),
	}
	// Enough of these give the trees several levels.
	for i, name := range numbered(rapid.SampledFrom([]int{0, 4, 100}).Draw(t, "initial objects")) {
		app := selector.Term{Key: "app", Value: values[i/3%3]}
		m.model.initial = append(m.model.initial, newObject(m.namespaces[i%len(m.namespaces)], name, 1, values[i%2], app))
	}
	m.mirror = New(testSchema, firstRV, m.model.initial)
	m.Subscribe(t)
	return m
}

func (m *machine) drawSelector(t *rapid.T) *selector.Selector {
	return newSelector(t,
		rapid.SampledFrom(append([]string{"", ""}, m.namespaces...)).Draw(t, "namespace"),
		rapid.SampledFrom(labelSelectors).Draw(t, "labelSelector"),
		rapid.SampledFrom(fieldSelectors).Draw(t, "fieldSelector"))
}

// drawObject returns a version of an object, which may exist, and its current one.
func (m *machine) drawObject(t *rapid.T, rv uint64) (next, current *wire.Object) {
	var labels []selector.Term
	for _, key := range []string{"app", "tier"} {
		if i := rapid.IntRange(0, len(values)).Draw(t, key); i < len(values) {
			labels = append(labels, selector.Term{Key: key, Value: values[i]})
		}
	}
	namespace, name := rapid.SampledFrom(m.namespaces).Draw(t, "namespace"), rapid.SampledFrom(names).Draw(t, "name")
	if len(m.model.initial) > 0 && rapid.IntRange(0, 3).Draw(t, "initial") == 3 {
		o := m.model.initial[rapid.IntRange(0, len(m.model.initial)-1).Draw(t, "which")]
		namespace, name = o.Namespace, o.Name
	}
	next = newObject(namespace, name, rv, rapid.SampledFrom(values).Draw(t, "node"), labels...)
	return next, m.model.stateAt(m.model.rv)[next.Key]
}

func (m *machine) Write(t *rapid.T) {
	for range rapid.IntRange(1, 8).Draw(t, "writes") {
		o, before := m.drawObject(t, m.model.rv+rapid.Uint64Range(1, 2).Draw(t, "step"))
		c, eventType := change{rv: o.RV, at: time.Now(), before: before, after: o}, watch.Modified
		if before == nil {
			eventType = watch.Added
		} else if rapid.Bool().Draw(t, "delete") {
			c.after, eventType = nil, watch.Deleted
		}
		check(t, m.mirror.Apply(eventType, o))
		m.model.history, m.model.rv = append(m.model.history, c), c.rv
		m.model.trim()
		time.Sleep(time.Second)
	}
}

func (m *machine) WriteWhatCannotFollow(t *rapid.T) {
	o, before := m.drawObject(t, m.model.rv+rapid.Uint64Range(0, 2).Draw(t, "step")-1)
	eventType := rapid.SampledFrom([]watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error}).Draw(t, "type")
	if o.RV > m.model.rv && (before == nil && eventType == watch.Added || before != nil && (eventType == watch.Modified || eventType == watch.Deleted)) {
		t.Skip("it can follow")
	}
	if m.mirror.Apply(eventType, o) == nil {
		t.Fatalf("%s %q at %d was accepted", eventType, o.Key, o.RV)
	}
}

func (m *machine) Advance(t *rapid.T) {
	rv := m.model.rv + rapid.Uint64Range(0, 5).Draw(t, "step") - 2
	m.mirror.Advance(rv)
	m.model.rv = max(m.model.rv, rv)
}

func (m *machine) Trim(t *rapid.T) {
	time.Sleep(rapid.SampledFrom([]time.Duration{0, JournalAge / 2, JournalAge - 2*time.Second}).Draw(t, "pause"))
	m.model.journalLimit = rapid.SampledFrom([]int64{DefaultJournalSize, 3000, 1000, 0}).Draw(t, "limit")
	m.mirror.Trim(m.model.journalLimit)
	m.model.trim()
}

func (m *machine) ListAtEveryRV(t *rapid.T) {
	s := m.drawSelector(t)
	floor, _ := m.model.floor()
	if _, err := m.mirror.Snapshot(s, floor-1); !apierrors.IsResourceExpired(err) {
		t.Fatalf("below the journal, got %v", err)
	}
	if _, err := m.mirror.Snapshot(s, m.model.rv+1); err == nil || apierrors.IsResourceExpired(err) {
		t.Fatalf("beyond the mirror, got %v", err)
	}
	for rv := floor; rv <= m.model.rv; rv++ {
		snapshot, err := m.mirror.Snapshot(s, rv)
		check(t, err)
		wantObjects(t, snapshot.List("", 0), m.model.list(s, rv))
	}
}

func (m *machine) Page(t *rapid.T) {
	s := m.drawSelector(t)
	floor, _ := m.model.floor()
	rv := rapid.Uint64Range(floor, m.model.rv).Draw(t, "rv")
	asked := rv
	if rapid.Bool().Draw(t, "latest") {
		asked, rv = Latest, m.model.rv
	}
	snapshot, err := m.mirror.Snapshot(s, asked)
	check(t, err)
	if snapshot.RV != rv {
		t.Fatalf("the snapshot is at %d, want %d", snapshot.RV, rv)
	}
	want := m.model.list(s, rv)
	m.held = append(m.held, heldSnapshot{snapshot, want})

	// A token is the client's, so it may start anywhere.
	from := rapid.SampledFrom([]string{"", "", "a", "a/x", "a0", "x-", "\xff\xff"}).Draw(t, "from")
	want = slices.DeleteFunc(slices.Clone(want), func(o *wire.Object) bool { return o.Key < from })
	limit := rapid.IntRange(1, 40).Draw(t, "limit")
	for {
		page := snapshot.List(from, int64(limit))
		wantObjects(t, page, want[:min(limit, len(want))])
		if len(page) == 0 {
			return
		}
		last := page[len(page)-1].Key
		from, want = last+"\x00", want[len(page):]
		if got := snapshot.Remaining(last); got < len(want) || got > len(want) && !s.Filters() {
			t.Fatalf("Remaining(%q) = %d, and %d matches follow", last, got, len(want))
		}
	}
}

func (m *machine) Subscribe(t *rapid.T) {
	s := m.drawSelector(t)
	floor, _ := m.model.floor()
	rv := m.model.rv
	if rapid.Bool().Draw(t, "resume") {
		rv = rapid.Uint64Range(floor-1, m.model.rv+3).Draw(t, "rv")
	}
	w, err := newWatcher(m.mirror, s, rv)
	if apierrors.IsResourceExpired(err) && rv < floor {
		return
	}
	if err != nil || rv < floor {
		t.Fatalf("subscribing at %d, with the journal at %d: %v", rv, floor, err)
	}
	m.readers = append(m.readers, &reader{watcher: w, selector: s, readTo: rv})
	if rapid.Bool().Draw(t, "read at once") {
		m.read(t, m.readers[len(m.readers)-1], 100, never, nil)
	}
}

func (m *machine) Unsubscribe(t *rapid.T) {
	if len(m.readers) < 3 {
		t.Skip("few are subscribed")
	}
	m.drop(m.readers[rapid.IntRange(0, len(m.readers)-1).Draw(t, "reader")])
}

func (m *machine) drop(r *reader) {
	r.Close()
	r.Close()
	m.readers = slices.DeleteFunc(m.readers, func(other *reader) bool { return other == r })
}

func (m *machine) Read(t *rapid.T) {
	for _, r := range slices.Clone(m.readers) {
		if rapid.IntRange(0, 3).Draw(t, "stall") == 3 {
			continue
		}
		until := never
		if rapid.Bool().Draw(t, "lapsed") {
			until = drawPast(t)
		}
		m.read(t, r, rapid.SampledFrom([]int{100, 2, 1, 0}).Draw(t, "room"), until, nil)
	}
}

func drawPast(t *rapid.T) time.Time {
	return time.Now().Add(-time.Duration(rapid.IntRange(0, 20).Draw(t, "seconds ago")) * time.Second)
}

// read reads once, and wants the error closed after the last event.
func (m *machine) read(t *rapid.T, r *reader, room int, until time.Time, closed error) {
	outstanding := m.model.eventsAfter(r.selector, r.readTo)
	floor, _ := m.model.floor()
	got, more, err := r.Read(make([]Event, 1, 1+room), until)
	got = got[1:]

	// It must expire if it has lost an event. It may if it has never been read, and
	// so could not be known to be idle.
	lost := len(outstanding) > 0 && outstanding[0].RV <= floor
	if apierrors.IsResourceExpired(err) && len(got) == 0 && (lost || r.progress == 0 && r.readTo < floor) {
		m.drop(r)
		return
	}
	if lost {
		t.Fatalf("the event at %d is lost, and Read returned %v", outstanding[0].RV, err)
	}

	var want []Event
	for _, e := range outstanding {
		if len(want) == room || e.at.After(until) {
			break
		}
		want, r.readTo = append(want, e.Event), e.RV
	}
	if more {
		closed = nil
	}
	if !slices.Equal(got, want) || more != (len(want) < len(outstanding)) || !errors.Is(err, closed) {
		t.Fatalf("read %v, %t, %v, want the first %d of %v", got, more, err, len(want), outstanding)
	}
	if !more && r.Progress() != m.model.rv {
		t.Fatalf("having read all, the subscription is at %d and the mirror at %d", r.Progress(), m.model.rv)
	}
	r.progress, r.waiting, r.wakesThen = r.Progress(), !more, r.wakes.Load()
}

func (m *machine) UnchangedSince(t *rapid.T) {
	s, since := m.drawSelector(t), drawPast(t)
	_, knownSince := m.model.floor()
	changed := slices.ContainsFunc(m.model.eventsAfter(s, 0), func(e arrival) bool { return e.at.After(since) })
	if got, want := m.mirror.UnchangedSince(s, since), !changed && !since.Before(knownSince); got != want {
		t.Fatalf("UnchangedSince = %t, want %t", got, want)
	}
}

func (m *machine) Check(t *rapid.T) {
	state := m.model.stateAt(m.model.rv)
	want := Stats{Objects: len(state), Changes: len(m.model.history) - m.model.dropped, Subscriptions: len(m.readers), StoreSize: m.model.storeSize(), JournalSize: m.model.journalSize()}
	if got := m.mirror.Stats(); got != want || m.mirror.RV() != m.model.rv {
		t.Fatalf("the mirror is at %d with %+v, want it at %d with %+v", m.mirror.RV(), got, m.model.rv, want)
	}
	for _, namespace := range m.namespaces {
		for _, name := range names {
			key := wire.Key(namespace, name)
			if got, err := m.mirror.Get(key); err != nil || got != state[key] {
				t.Fatalf("Get(%q) = %v, %v, want %v", key, got, err, state[key])
			}
		}
	}

	for _, r := range m.readers {
		outstanding := m.model.eventsAfter(r.selector, r.readTo)
		if p := r.Progress(); p < r.progress || p > m.model.rv || len(outstanding) > 0 && p >= outstanding[0].RV {
			t.Fatalf("Progress went from %d to %d, with the mirror at %d and %v outstanding", r.progress, p, m.model.rv, outstanding)
		}
		if wakes := r.wakes.Load() - r.wakesThen; r.waiting && wakes != min(1, int64(len(outstanding))) {
			t.Fatalf("woken %d times for %v", wakes, outstanding)
		}
	}
}

// finish closes the mirror, and reads every subscription to its end.
func (m *machine) finish(t *rapid.T) {
	m.mirror.Close(io.EOF)
	for _, r := range slices.Clone(m.readers) {
		if r.waiting && r.wakes.Load() == r.wakesThen {
			t.Fatal("closing the mirror did not wake a subscription")
		}
		for r.waiting = false; !r.waiting && slices.Contains(m.readers, r); {
			m.read(t, r, 2, never, io.EOF)
		}
		m.drop(r)
	}
	if left := m.mirror.subscribers; left.count != 0 || len(left.buckets) != 0 {
		t.Fatalf("closed subscriptions left %+v", left)
	}
	for _, held := range m.held {
		wantObjects(t, held.List("", 0), held.want)
	}
}

func wantObjects(t rapid.TB, got, want []*wire.Object) {
	t.Helper()
	describe := func(objects []*wire.Object) string {
		var out strings.Builder
		for _, o := range objects {
			fmt.Fprintf(&out, " %q@%d", o.Key, o.RV)
		}
		return out.String()
	}
	if !slices.Equal(got, want) {
		t.Fatalf("listed%s, want%s", describe(got), describe(want))
	}
}
