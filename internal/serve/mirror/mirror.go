// Package mirror holds one resource in memory: its objects, an index of them, a
// journal of its recent changes, and the subscriptions that read the journal.
//
// A mirror does no I/O. Its writer never waits for a reader: a subscription is a
// cursor into the shared journal, and one that falls off the journal is told
// that it has expired. A mirror never goes back or skips ahead. To start afresh,
// close it and make another.
package mirror

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// ErrClosed is returned by reads of a closed mirror.
var ErrClosed = errors.New("the mirror is closed")

// A Mirror is one resource in memory. It is safe for concurrent use.
type Mirror struct {
	pacer pacer

	mu sync.RWMutex // guards the fields below, and the cursors of the subscriptions

	// Invariant: store is the state at rv, and journal holds every change in
	// (journal.floor, rv]. The last change may be well before rv.
	rv          uint64
	store       store
	journal     journal
	subscribers subscribers
	advanced    chan struct{} // closed when rv grows or the mirror closes; nil if nobody waits
	closed      error
}

// New returns a mirror whose state at rv is objects.
func New(schema *selector.Schema, rv uint64, objects []*wire.Object) *Mirror {
	m := &Mirror{
		rv:          rv,
		store:       newStore(schema),
		journal:     journal{floor: rv, floorAt: time.Now(), limit: DefaultJournalSize},
		subscribers: subscribers{buckets: map[bucket]map[*Subscription]struct{}{}},
	}
	// In key order they would leave every node of the trees half empty.
	for _, i := range rand.Perm(len(objects)) {
		m.store.put(objects[i].Key, objects[i])
	}
	return m
}

// Apply records the next change and wakes the subscriptions that it concerns. It
// fails, changing nothing, if the event cannot follow from what the mirror holds.
func (m *Mirror) Apply(t watch.EventType, o *wire.Object) error {
	woken, err := m.apply(t, o)
	m.pacer.wake(woken)
	return err
}

func (m *Mirror) apply(t watch.EventType, o *wire.Object) ([]*Subscription, error) {
	m.mu.Lock()
	defer m.mu.Unlock()

	c := &change{rv: o.RV, at: time.Now(), before: m.store.get(o.Key), after: o}
	switch {
	case m.closed != nil:
		return nil, ErrClosed
	case t != watch.Added && t != watch.Modified && t != watch.Deleted:
		return nil, fmt.Errorf("%s at %d is not a change", t, c.rv)
	case c.rv <= m.rv:
		return nil, fmt.Errorf("%s %s at %d arrived after the mirror was complete up to %d", t, o.Key, c.rv, m.rv)
	case (t == watch.Added) != (c.before == nil):
		return nil, fmt.Errorf("%s %s at %d does not follow from the events before it", t, o.Key, c.rv)
	case t == watch.Deleted:
		c.after = nil
	}
	m.store.put(o.Key, c.after)
	m.journal.append(c)
	m.advance(c.rv)
	return m.subscribers.dispatch(m.store.schema, c), nil
}

// Advance records that nothing has changed from the mirror's RV up to rv. The
// caller must have proof of that.
func (m *Mirror) Advance(rv uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed == nil && rv > m.rv {
		m.advance(rv)
	}
}

func (m *Mirror) advance(rv uint64) {
	m.rv = rv
	if m.advanced != nil {
		close(m.advanced)
		m.advanced = nil
	}
}

// DoubtLaterRevisions says that the upstream may be giving out the revisions after the mirror's for a
// second time. A subscription that started ahead of the mirror then expires where it would skip a change.
func (m *Mirror) DoubtLaterRevisions() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.subscribers.all() {
		s.doubted = s.doubted || s.cursor > m.rv
	}
}

// Close stops the mirror. Each subscription gets the changes that it has yet to
// read, and then reason. Only the first call has an effect.
func (m *Mirror) Close(reason error) {
	m.mu.Lock()
	var woken []*Subscription
	if m.closed == nil {
		m.closed = reason
		m.advance(m.rv)
		woken = m.subscribers.all()
	}
	m.mu.Unlock()
	wakeAll(woken)
}

// RV returns the resourceVersion up to which the mirror is complete.
func (m *Mirror) RV() uint64 {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.rv
}

// WaitFor blocks until the mirror is complete up to rv.
func (m *Mirror) WaitFor(ctx context.Context, rv uint64) error {
	for {
		m.mu.Lock()
		closed, reached := m.closed != nil, m.rv >= rv
		if !closed && !reached && m.advanced == nil {
			m.advanced = make(chan struct{})
		}
		advanced := m.advanced
		m.mu.Unlock()

		switch {
		case closed:
			return ErrClosed
		case reached:
			return nil
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Get returns the current object with this key, or nil.
func (m *Mirror) Get(key string) (*wire.Object, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.closed != nil {
		return nil, ErrClosed
	}
	return m.store.get(key), nil
}

// GetAt returns the object that had this key at rv, or nil. It takes time in the
// number of changes since, and fails as Snapshot does.
func (m *Mirror) GetAt(key string, rv uint64) (*wire.Object, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	switch {
	case m.closed != nil:
		return nil, ErrClosed
	case rv < m.journal.floor:
		return nil, expired(rv, m.journal.floor)
	}
	for _, c := range m.journal.after(rv) {
		if c.key() == key {
			return c.before, nil
		}
	}
	return m.store.get(key), nil
}

// Latest asks Snapshot for the mirror's current state.
const Latest uint64 = 0

// Snapshot returns what s selected at rv, which the mirror must have reached. It
// fails with reason Expired if the journal no longer goes back that far.
func (m *Mirror) Snapshot(s *selector.Selector, rv uint64) (*Snapshot, error) {
	snapshot, later, err := m.copyAt(s, rv)
	if err != nil {
		return nil, err
	}
	for _, c := range slices.Backward(later) {
		if c.eventType(s) != "" {
			snapshot.store.put(c.key(), c.before)
		}
	}
	return snapshot, nil
}

// copyAt returns the current state labelled as rv, and the changes to undo in it.
func (m *Mirror) copyAt(s *selector.Selector, rv uint64) (*Snapshot, []*change, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rv == Latest {
		rv = m.rv
	}
	switch {
	case m.closed != nil:
		return nil, nil, ErrClosed
	case rv > m.rv:
		return nil, nil, fmt.Errorf("the mirror is at %d and has not reached %d", m.rv, rv)
	case rv < m.journal.floor:
		return nil, nil, expired(rv, m.journal.floor)
	}
	return &Snapshot{RV: rv, mirror: m, selector: s, store: m.store.copy()}, append([]*change(nil), m.journal.after(rv)...), nil
}

// UnchangedSince reports whether the mirror knows that nothing which s selects
// has reached it after t.
func (m *Mirror) UnchangedSince(s *selector.Selector, t time.Time) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	changes := m.journal.changes
	for i := len(changes) - 1; i >= 0 && changes[i].at.After(t); i-- {
		if changes[i].eventType(s) != "" {
			return false
		}
	}
	return !m.journal.floorAt.After(t)
}

// Trim bounds the journal to size bytes from now on, and drops the changes that
// have grown too old.
func (m *Mirror) Trim(size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.journal.limit = size
	m.journal.trim(time.Now().Add(-JournalAge))
}

// TrimTo drops the changes that are older than all of another mirror's. If m has some of the same
// objects, its journal then keeps hardly any alive that the other's does not.
func (m *Mirror) TrimTo(other *Mirror) {
	other.mu.RLock()
	before := other.journal.floorAt
	other.mu.RUnlock()

	m.mu.Lock()
	defer m.mu.Unlock()
	m.journal.trim(before)
}

// Stats describes a mirror. Sizes are estimates of memory, in bytes.
type Stats struct {
	Objects, Changes, Subscriptions int
	StoreSize, JournalSize          int64
}

// Stats returns the mirror's current figures.
func (m *Mirror) Stats() Stats {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return Stats{
		Objects:       m.store.objects.Len(),
		Changes:       len(m.journal.changes),
		Subscriptions: m.subscribers.count,
		StoreSize:     m.store.size,
		JournalSize:   m.journal.size,
	}
}

func expired(rv, floor uint64) error {
	return apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", rv, floor))
}
