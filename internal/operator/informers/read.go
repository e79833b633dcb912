package informers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// ErrNotSynced wraps the error of a context that ended before a selection could be read.
var ErrNotSynced = errors.New("the informer has not synced")

// Namespaced reports whether the kind is namespaced. It fails with a *meta.NoKindMatchError while
// the kind is not served.
func (s *Selection) Namespaced() (bool, error) {
	r := s.kind.resource.Load()
	if r == nil {
		return false, s.kind.notServed()
	}
	return r.namespaced, nil
}

// Covers reports whether the selection's terms match every object that any of the filters does.
func (s *Selection) Covers(filters ...selector.Filter) bool {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	var terms []selector.Filter
	for _, filter := range filters {
		terms = terms[:0]
		for sub := range s.subscriptionsIn(filter.Namespace()) {
			terms = append(terms, sub.term.Filter)
		}
		if !selector.Covers(filter, terms...) {
			return false
		}
	}
	return true
}

// Get returns an object of the selection, or an Item with a nil Object if there is none. It waits
// until the terms that may hold the object have been listed. It may also have to ask the server for
// the outcome of a write, unless stale is true. It fails if only a forbidden term could tell.
func (s *Selection) Get(ctx context.Context, key types.NamespacedName, stale bool) (Item, error) {
	forbidden, err := s.lockForRead(ctx, key, stale)
	if err != nil {
		return Item{}, err
	}
	defer s.kind.mu.RUnlock()
	m := s.memberForRead(key)
	if forbidden != nil && !s.isKeptCurrent(key, m) {
		if !s.usableTermsCover(narrowTo(selector.Filter{}, key)) {
			return Item{}, forbidden
		}
		m = nil
	}
	if m == nil {
		return Item{}, nil
	}
	return m.Item, nil
}

// isKeptCurrent reports whether a term that is not forbidden has an object. A term that has lost its
// grant leaves its members behind, and those may be outdated.
func (s *Selection) isKeptCurrent(key types.NamespacedName, m *member) bool {
	for sub := range s.subscriptionsIn(key.Namespace) {
		if m != nil && sub.source.usable() && sub.selects(sub.source.entryForRead(key)) {
			return true
		}
	}
	return false
}

// usableTermsCover reports whether a read can do without the terms that are forbidden.
func (s *Selection) usableTermsCover(read selector.Filter) bool {
	var terms []selector.Filter
	for sub := range s.subscriptionsIn(read.Namespace()) {
		if sub.source.usable() {
			terms = append(terms, sub.term.Filter)
		}
	}
	return selector.Covers(read, terms...)
}

// A Query narrows a List. Its zero value selects all members.
type Query struct {
	Namespace string
	// Labels is applied to the objects as they are stored, after any transform.
	Labels  labels.Selector
	Indexed []IndexedValue
	// Fields has field requirements for which there is no index.
	Fields selector.Filter
	Limit  int  // 0 means no limit
	Stale  bool // as for Get
}

// ErrUnknownField says that a query names a field that cannot be read from the stored objects.
var ErrUnknownField = errors.New("only the server can apply the field selector")

// List returns the objects that a query selects, in no order. It waits as Get does. It fails
// rather than leave out what a forbidden term may hold.
func (s *Selection) List(ctx context.Context, q Query) ([]Item, error) {
	forbidden, err := s.lockForRead(ctx, types.NamespacedName{Namespace: q.Namespace}, q.Stale)
	if err != nil {
		return nil, err
	}
	defer s.kind.mu.RUnlock()
	if forbidden != nil && !s.usableTermsCover(selector.NewFilter(q.Namespace, q.Labels, nil).And(q.Fields)) {
		return nil, forbidden
	}

	matchesFields, err := s.fieldMatcher(q)
	if err != nil {
		return nil, err
	}
	for _, v := range q.Indexed {
		if s.indexes[v.Index] == nil {
			return nil, fmt.Errorf("index with name %s does not exist", v.Index)
		}
	}
	candidates, size, unchecked := s.members.in(q.Namespace), s.members.count(q.Namespace), q.Indexed
	if len(q.Indexed) > 0 {
		found := s.indexes[q.Indexed[0].Index].members[q.Indexed[0].Value]
		candidates, size, unchecked = maps.All(found), len(found), q.Indexed[1:]
	}

	items := make([]Item, 0, size)
	add := func(m *member, indexed []IndexedValue) (more bool) {
		if (q.Labels == nil || q.Labels.Matches(labels.Set(m.Object.GetLabels()))) && matchesFields(m.entry) &&
			(forbidden == nil || s.isKeptCurrent(m.key(), m)) &&
			!slices.ContainsFunc(indexed, func(v IndexedValue) bool { return !s.indexes[v.Index].has(m, v.Value) }) {
			items = append(items, m.Item)
		}
		return q.Limit <= 0 || len(items) < q.Limit
	}
	corrections := s.corrections(q.Namespace)
	for _, m := range corrections {
		if m != nil && !add(m, q.Indexed) {
			return items, nil
		}
	}
	for key, m := range candidates {
		if _, corrected := corrections[key]; !corrected && !add(m, unchecked) {
			break
		}
	}
	return items, nil
}

// fieldMatcher returns a function that applies a query's field requirements. If every term already
// implies them, it accepts everything.
func (s *Selection) fieldMatcher(q Query) (func(*entry) bool, error) {
	applied, transformed := true, false
	if !q.Fields.Unrestricted() {
		for sub := range s.subscriptionsIn(q.Namespace) {
			applied = applied && selector.Covers(sub.term.Filter, q.Fields)
			transformed = transformed || sub.term.Policy.Transform != nil
		}
	}
	if applied {
		return func(*entry) bool { return true }, nil
	}
	form := s.form
	if transformed {
		form = Metadata
	}
	matches, exact := s.kind.matcher(q.Fields, form, &Policy{})
	if !exact {
		return nil, ErrUnknownField
	}
	return matches, nil
}

// memberForRead returns the state of an object that a reader should see, or nil. That is the
// member, unless an overlay has a newer state or a pending removal is known to end in deletion.
// Readers can therefore be ahead of handlers.
func (s *Selection) memberForRead(key types.NamespacedName) *member {
	m := s.members.get(key)
	var newsFrom revision // an overlay entry older than this adds nothing
	if m != nil {
		newsFrom = m.revision + 1
	}
	var goneAt revision // at which a pending removal is known to end in deletion
	overlayFor := (*informer).overlayFor
	if removal := s.pendingRemovals[key]; removal != nil {
		if decision, _ := s.decideRemoval(key, removal, (*informer).completeUpTo); decision == removeMember {
			m, goneAt, newsFrom = nil, removal.revision, max(newsFrom, removal.revision)
		} else {
			// A relist may have skipped a write, so entries that an informer has passed count too.
			from := max(newsFrom, removal.earliest)
			newsFrom, overlayFor = from, func(i *informer, key types.NamespacedName) *overlayEntry {
				if o := i.overlay.get(key); o != nil && o.revision >= from {
					return o
				}
				return i.overlayFor(key)
			}
		}
	}

	superseded := false
	for sub := range s.subscriptionsIn(key.Namespace) {
		o := overlayFor(sub.source, key)
		superseded = superseded || o != nil && o.revision >= newsFrom && sub.source.usable()
	}
	if !superseded {
		return m
	}
	var newest *member
	for sub := range s.subscriptionsIn(key.Namespace) {
		if !sub.source.usable() {
			continue
		}
		e, asOf := sub.source.objects.get(key), sub.source.completeUpTo()
		if o := overlayFor(sub.source, key); o != nil {
			e, asOf = o.entry, max(asOf, o.revision)
		}
		if asOf < newsFrom && sub.term.mayHold(key) {
			// Every informer learns of every write, so there was none since m. The news is from a
			// look-up in another term, and the object may have moved from there into this one.
			return m
		}
		// A lagging informer must not bring back an object that is known to have gone since.
		if !sub.accepts(e) || m == nil && e.revision <= max(goneAt, sub.removedAt[key], sub.receivedUpTo) {
			continue
		}
		if newest == nil || e.revision > newest.revision {
			newest = &member{e, sub.item(e)}
		}
	}
	if newest != nil && m != nil && newest.revision < m.revision {
		return m
	}
	return newest
}

// corrections returns the objects that a reader should see differently from how they are in
// members. A nil value means that the reader should not see the object.
func (s *Selection) corrections(namespace string) map[types.NamespacedName]*member {
	var corrections map[types.NamespacedName]*member
	for key := range s.possiblyOutdatedKeys(namespace) {
		if m := s.memberForRead(key); m != s.members.get(key) {
			if corrections == nil {
				corrections = map[types.NamespacedName]*member{}
			}
			corrections[key] = m
		}
	}
	return corrections
}

// possiblyOutdatedKeys yields the keys that have a pending removal or an overlay entry. It may
// yield a key more than once.
func (s *Selection) possiblyOutdatedKeys(namespace string) iter.Seq[types.NamespacedName] {
	return func(yield func(types.NamespacedName) bool) {
		for key := range s.pendingRemovals {
			if (namespace == "" || namespace == key.Namespace) && !yield(key) {
				return
			}
		}
		for sub := range s.subscriptionsIn(namespace) {
			for key, o := range sub.source.overlay.in(cmp.Or(namespace, sub.namespace)) {
				if (o.entry != nil || s.members.get(key) != nil) && !yield(key) {
					return
				}
			}
		}
	}
}

// lockForRead waits until the objects under a key have been listed and, unless stale is true, until
// the outcome of every earlier write to them is known. A key with no name stands for a namespace,
// and an empty key for all. If err is nil, the caller holds the kind's read lock,
// and forbidden is as settled returns it.
//
// Writes that are made after the call began are not waited for, so a busy writer cannot hold a
// reader up for ever.
func (s *Selection) lockForRead(ctx context.Context, key types.NamespacedName, stale bool) (forbidden, err error) {
	k := s.kind
	k.mu.RLock()
	for lastWrite := k.lastWrite; ; k.mu.RLock() {
		var ready bool
		ready, forbidden, err = s.readable(key, stale)
		if err == nil && k.resource.Load() == nil {
			err = k.notServed()
		}
		var unknown map[*informer][]types.NamespacedName
		for sub := range s.subscriptionsIn(key.Namespace) {
			if keys := sub.source.unknownWritesFor(key, lastWrite); len(keys) > 0 && !stale && sub.source.usable() {
				if unknown == nil {
					unknown = map[*informer][]types.NamespacedName{}
				}
				unknown[sub.source] = keys
			}
		}
		if ready && err == nil && unknown == nil {
			return forbidden, nil
		}
		k.mu.RUnlock()

		switch {
		case err != nil:
		case !ready:
			err = k.await(ctx, func() (bool, error) {
				ready, _, err := s.readable(key, stale)
				return ready, err
			})
			if err != nil && errors.Is(err, ctx.Err()) {
				err = fmt.Errorf("%w: %w", ErrNotSynced, err)
			}
		default:
			if err = learnOutcomes(ctx, unknown); errors.Is(err, ErrStopped) && !s.IsStopped() {
				err = nil // the subscription has moved to another informer, so start again
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// readable is settled, but unless stale is true it also waits for the informers whose server has
// been restored to list again.
func (s *Selection) readable(key types.NamespacedName, stale bool) (ready bool, forbidden, err error) {
	ready, forbidden, err = s.settled(key)
	for sub := range s.subscriptionsIn(key.Namespace) {
		ready = ready && (stale || !sub.source.restored || !sub.source.usable())
	}
	return ready, forbidden, err
}
