package reads

import (
	"time"

	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// mirrored is the eventStream of a watch on a source.
type mirrored struct {
	subscription feed.Subscription
	format       wire.Format
	initial      *initialState // nil once it has been read
	sent         uint64        // the resourceVersion that the client would resume from
}

// BatchSize is how many bytes of objects make a batch of events full.
const BatchSize = mirror.ReadSize

// IsFullBatch reports whether the events that Watch.Next has returned fill a slice with this
// much room, in number or in bytes. More may then be ready, with no call to Wake.
func IsFullBatch(events []wire.Event, room int) bool {
	return len(events) >= room || sizeOf(events) >= BatchSize
}

func sizeOf(events []wire.Event) (size int) {
	for _, e := range events {
		size += len(e.Object)
	}
	return size
}

func (m *mirrored) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
	if state := m.initial; state != nil {
		var more bool
		var err error
		if dst, more, err = state.read(dst, m.format, until); more || err != nil {
			return dst, more, err
		}
		if state.endMarker {
			dst = append(dst, m.format.Bookmark(m.subscription.BookmarkTemplate, m.sent, true))
		}
		state.close()
		m.initial = nil
	}

	// Small, because it is on the stack of every idle watch's goroutine.
	var scratch [8]mirror.Event
	for {
		changes, more, err := m.subscription.Read(scratch[:0:min(len(scratch), cap(dst)-len(dst))], until)
		for _, c := range changes {
			var rv uint64
			if c.Object.RV != c.RV && !m.subscription.Unordered {
				rv = c.RV
			}
			dst, m.sent = append(dst, m.format.Change(c.Type, c.Object, rv)), c.RV
		}
		if !more || len(changes) == 0 || IsFullBatch(dst, cap(dst)) {
			return dst, more, err
		}
	}
}

func (m *mirrored) bookmark(repeat bool) (wire.Event, bool) {
	rv := m.subscription.Progress()
	if m.initial != nil || rv < m.sent || rv == m.sent && !repeat {
		return wire.Event{}, false
	}
	m.sent = rv
	return m.format.Bookmark(m.subscription.BookmarkTemplate, rv, false), true
}

func (m *mirrored) midState() bool { return m.initial != nil && m.initial.begun }

func (m *mirrored) close() {
	if m.initial != nil {
		m.initial.close()
	}
	m.subscription.Close()
}
