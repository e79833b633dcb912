package reads

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/watch"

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

// statePageSize is how much of its initial state a watch takes from the snapshot at
// a time, so that a crowd of them does not each hold a copy of the whole.
const statePageSize = 256

type initialState struct {
	snapshot  *mirror.Snapshot // nil once page is the last
	page      []*wire.Object   // yet to be read; empty only at the end
	at        time.Time        // the lease must be confirmed until then for them to be sent
	endMarker bool
	begun     bool // whether an object has been read
}

// loadPage takes the page that starts at a key.
func (s *initialState) loadPage(from string) {
	if s.page = s.snapshot.List(from, statePageSize); len(s.page) < statePageSize {
		s.snapshot = nil
	}
}

// estimate returns the size of a small state in bytes, and math.MaxInt for one of several pages.
func (s *initialState) estimate() (size int) {
	if s.snapshot != nil {
		return math.MaxInt
	}
	for _, o := range s.page {
		size += len(o.Raw)
	}
	return size
}

func (m *mirrored) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
	if state := m.initial; state != nil {
		for len(state.page) > 0 {
			if len(dst) == cap(dst) || state.at.After(until) {
				return dst, true, nil
			}
			o := state.page[0]
			dst, state.begun = append(dst, m.format.Event(watch.Added, o.Raw)), true
			if state.page = state.page[1:]; len(state.page) == 0 && state.snapshot != nil {
				state.loadPage(o.Key + "\x00")
			}
		}
		if state.endMarker {
			dst = append(dst, m.format.Bookmark(m.subscription.BookmarkTemplate, m.sent, true))
		}
		m.initial = nil
	}

	// Small, because it is on the stack of every idle watch's goroutine.
	var scratch [8]mirror.Event
	for {
		changes, more, err := m.subscription.Read(scratch[:0:min(len(scratch), cap(dst)-len(dst))], until)
		for _, c := range changes {
			raw := c.Object.Raw
			if c.Object.RV != c.RV && !m.subscription.Unordered {
				raw = m.format.Encoding.WithRV(raw, c.RV)
			}
			dst, m.sent = append(dst, m.format.Event(c.Type, raw)), c.RV
		}
		if !more || len(changes) < len(scratch) {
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

func (m *mirrored) close() { m.subscription.Close() }
