package mirror

import (
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// An Event is a change as one subscription sees it. When an object is deleted or
// leaves the selection, Object is its last matching version, which is older than RV.
type Event struct {
	Type   watch.EventType
	RV     uint64
	Object *wire.Object
}

// A Subscription is a cursor into a mirror's journal. One goroutine at a time
// may use it.
//
// It is idle or behind. An idle subscription has read every change that it
// matches, so it costs the writer nothing until the next one and cannot expire.
type Subscription struct {
	mirror   *Mirror
	selector *selector.Selector
	terms    []selector.Term // under which it is registered; nil once closed
	wake     func()

	// The writer changes these under Mirror.mu, and the reader under its read lock.
	cursor  uint64 // every match up to here has been read
	behind  bool
	doubted bool // as from Mirror.DoubtLaterRevisions
}

// Subscribe returns a subscription to what s selects after rv, which may be
// ahead of the mirror. It fails with reason Expired if the journal no longer goes
// back that far.
//
// Once Read has said that no more is ready, wake is called when there is. It must
// not block.
func (m *Mirror) Subscribe(s *selector.Selector, rv uint64, wake func()) (*Subscription, error) {
	indexes := s.Indexes()

	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.closed != nil:
		return nil, ErrClosed
	case rv < m.journal.floor:
		return nil, expired(rv, m.journal.floor)
	}
	sub := &Subscription{mirror: m, selector: s, wake: wake, cursor: rv, behind: rv < m.rv}
	m.subscribers.add(sub, indexes)
	return sub, nil
}

// ReadSize is how many bytes of objects a reader takes at a time, give or take one object.
// It keeps them alive for as long as its client takes over them.
const ReadSize = 64 << 10

// Read appends the next events to dst, until it is full, it has added ReadSize bytes, or an
// event reached the mirror after the time until. It reports whether it stopped before an event.
//
// It fails with reason Expired if the subscription fell off the journal, and,
// after the last event of a closed mirror, with the reason given to Close.
func (s *Subscription) Read(dst []Event, until time.Time) (events []Event, more bool, err error) {
	m := s.mirror
	m.mu.RLock()
	defer m.mu.RUnlock()

	if s.behind {
		if s.cursor < m.journal.floor {
			return dst, false, expired(s.cursor, m.journal.floor)
		}
		size := 0
		for _, c := range m.journal.after(s.cursor) {
			event := Event{Type: c.eventType(s.selector), RV: c.rv, Object: c.after}
			if event.Type == "" {
				continue
			}
			if len(dst) == cap(dst) || size >= ReadSize || c.at.After(until) {
				s.cursor = c.rv - 1
				return dst, true, nil
			}
			if event.Type == watch.Deleted {
				event.Object = c.before
			}
			dst, size = append(dst, event), size+len(event.Object.Raw)
		}
		s.behind = false
	}
	s.cursor = max(s.cursor, m.rv)
	return dst, false, m.closed
}

// Progress returns a resourceVersion that is safe for a bookmark: the mirror is
// complete up to it, and Read has returned every match up to it.
func (s *Subscription) Progress() uint64 {
	s.mirror.mu.RLock()
	defer s.mirror.mu.RUnlock()
	return min(s.cursor, s.mirror.rv)
}

// Close ends the subscription. A call to wake may still be under way.
func (s *Subscription) Close() {
	s.mirror.mu.Lock()
	defer s.mirror.mu.Unlock()
	s.mirror.subscribers.remove(s)
}
