package robustness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sort"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// stampAnnotation holds the number of the write that made an object's content. It
// tells apart two versions to which different epochs gave the same resourceVersion.
const stampAnnotation = "example.com/stamp"

// An object is the part of a received object that the validators compare.
type object struct {
	key       string
	rv, stamp uint64
}

func objectOf(meta metav1.Object) object {
	return object{
		key:   meta.GetNamespace() + "/" + meta.GetName(),
		rv:    number(meta.GetResourceVersion()),
		stamp: number(meta.GetAnnotations()[stampAnnotation]),
	}
}

// number parses a revision or a stamp. If it cannot, it returns 0, which is valid as neither.
func number(s string) uint64 {
	n, _ := strconv.ParseUint(s, 10, 64)
	return n
}

func (o object) String() string { return fmt.Sprintf("%s@%d#%d", o.key, o.rv, o.stamp) }

func byKey(a, b object) int { return cmp.Compare(a.key, b.key) }

// An event is a change or a bookmark, as a watch shows it.
type event struct {
	kind watch.EventType
	object
	endsState bool // of a bookmark
}

func (e event) String() string {
	switch {
	case e.endsState:
		return fmt.Sprintf("END-OF-STATE %d", e.rv)
	case e.kind == watch.Bookmark:
		return fmt.Sprintf("BOOKMARK %d", e.rv)
	default:
		return fmt.Sprintf("%s %s", e.kind, e.object)
	}
}

// A version is one state of an object, with the labels and fields that selectors match.
type version struct {
	object
	labels labels.Set
	fields fields.Set
}

// A selection is what a read asks for. It shares no code with the gateway's selectors.
type selection struct {
	resource  resource
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func all(r resource) selection {
	return selection{resource: r, labels: labels.Everything(), fields: fields.Everything()}
}

func (s selection) matches(v *version) bool {
	return v != nil && (s.namespace == "" || s.namespace == v.fields["metadata.namespace"]) &&
		s.labels.Matches(v.labels) && s.fields.Matches(v.fields)
}

// A change is one write. before and after are nil where the object did not exist.
type change struct {
	key           string
	rv            uint64
	before, after *version
}

// A timeline holds every change to one resource in one epoch, oldest first.
type timeline struct {
	changes []change
	byKey   map[string][]change
}

func newTimeline() *timeline { return &timeline{byKey: map[string][]change{}} }

// record adds the next change, which is a deletion if after is nil.
func (t *timeline) record(key string, rv uint64, after *version) {
	c := change{key: key, rv: rv, before: t.versionAt(key, rv), after: after}
	t.changes = append(t.changes, c)
	t.byKey[key] = append(t.byKey[key], c)
}

// upTo returns a timeline with only the changes up to rv.
func (t *timeline) upTo(rv uint64) *timeline {
	fork := newTimeline()
	for _, c := range t.changes[:countUpTo(t.changes, rv)] {
		fork.record(c.key, c.rv, c.after)
	}
	return fork
}

// head returns the revision of the last change.
func (t *timeline) head() uint64 {
	if len(t.changes) == 0 {
		return 0
	}
	return t.changes[len(t.changes)-1].rv
}

func (t *timeline) versionAt(key string, rv uint64) *version {
	if n := countUpTo(t.byKey[key], rv); n > 0 {
		return t.byKey[key][n-1].after
	}
	return nil
}

// state returns what a list of s at rv must hold, in key order.
func (t *timeline) state(s selection, rv uint64) []object {
	var state []object
	for _, key := range slices.Sorted(maps.Keys(t.byKey)) {
		if v := t.versionAt(key, rv); s.matches(v) {
			state = append(state, v.object)
		}
	}
	return state
}

// events returns what a watch of s must show of the changes in (from, to].
func (t *timeline) events(s selection, from, to uint64) []event {
	var events []event
	for _, c := range t.changes[countUpTo(t.changes, from):countUpTo(t.changes, max(from, to))] {
		switch was, is := s.matches(c.before), s.matches(c.after); {
		case was && is:
			events = append(events, event{kind: watch.Modified, object: c.after.object})
		case is:
			events = append(events, event{kind: watch.Added, object: c.after.object})
		case was:
			events = append(events, event{kind: watch.Deleted, object: object{c.key, c.rv, c.before.stamp}})
		}
	}
	return events
}

func countUpTo(changes []change, rv uint64) int {
	return sort.Search(len(changes), func(i int) bool { return changes[i].rv > rv })
}

// An epoch is the life of etcd from one restore to the next. Its timelines begin
// with the changes that the backup held.
type epoch struct {
	timelines map[resource]*timeline
	revision  uint64 // the last that etcd reached; set when the epoch is over
}

// differences says how got differs from want, both in key order, or returns nil.
func differences(got, want []object) error {
	if slices.Equal(got, want) {
		return nil
	}
	return fmt.Errorf("it has %d objects for the truth's %d; it lacks %v and should not have %v",
		len(got), len(want), without(want, got), without(got, want))
}

// without returns the elements of a that are not in b.
func without[T comparable](a, b []T) []T {
	inB := make(map[T]bool, len(b))
	for _, x := range b {
		inB[x] = true
	}
	return slices.DeleteFunc(slices.Clone(a), func(x T) bool { return inB[x] })
}
