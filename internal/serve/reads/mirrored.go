package reads

import (
	"cmp"
	"errors"
	"io"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// An origin is what it takes to subscribe, without the request that asked for it.
type origin struct {
	holding  *view.Holding
	selector *selector.Selector
	format   wire.Format
	wake     func()
}

func (rd *read) origin() origin { return origin{rd.holding, rd.selector, rd.format, rd.Wake} }

func (o origin) subscribe(rv uint64) (*mirrored, error) {
	subscription, err := o.holding.Mirror.Subscribe(o.selector, rv, o.wake)
	if err != nil {
		return nil, err
	}
	return &mirrored{subscription: subscription, format: o.format, template: o.holding.BookmarkTemplate, shareRV: o.holding.ShareRV, sent: rv}, nil
}

// subscribeAfter continues from an event that the upstream sent.
func (o origin) subscribeAfter(e wire.Event) (source, error) {
	object, err := o.format.Encoding.Parse(e.Object, selector.MetadataOnly)
	if err != nil {
		return nil, err
	}
	m, err := o.subscribe(object.RV)
	if errors.Is(err, mirror.ErrClosed) {
		return nil, io.EOF // the client comes back for the mirror that replaces it
	} else if err != nil {
		return nil, err
	}
	return m, nil
}

// mirrored is the source of a watch on a mirror.
type mirrored struct {
	subscription *mirror.Subscription
	format       wire.Format
	template     []byte        // of a bookmark
	initial      *initialState // nil once it has been read
	// shareRV is set for a share. Its revisions are not resourceVersions, so objects
	// keep their own, and the only bookmark is the one that ends the initial state.
	shareRV uint64
	sent    uint64 // the revision that the client would resume from
}

// statePageSize is how much of its initial state a watch takes from the snapshot at
// a time, so that a crowd of them does not each hold a copy of the whole.
const statePageSize = 256

type initialState struct {
	snapshot  *mirror.Snapshot // nil once page is the last
	page      []*wire.Object   // yet to be read; empty only at the end
	at        time.Time        // the horizon that the objects need
	endMarker bool
}

func (s *initialState) turnTo(from string) {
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

func (m *mirrored) read(dst []wire.Event, horizon time.Time) ([]wire.Event, bool, error) {
	if state := m.initial; state != nil {
		for len(state.page) > 0 {
			if len(dst) == cap(dst) || state.at.After(horizon) {
				return dst, true, nil
			}
			o := state.page[0]
			dst = append(dst, m.format.Event(watch.Added, o.Raw))
			if state.page = state.page[1:]; len(state.page) == 0 && state.snapshot != nil {
				state.turnTo(o.Key + "\x00")
			}
		}
		if state.endMarker {
			dst = append(dst, m.format.Bookmark(m.template, cmp.Or(m.shareRV, m.sent), true))
		}
		m.initial = nil
	}

	// Small, because it is on the stack of every idle watch's goroutine.
	var scratch [8]mirror.Event
	for {
		changes, more, err := m.subscription.Read(scratch[:0:min(len(scratch), cap(dst)-len(dst))], horizon)
		for _, c := range changes {
			raw := c.Object.Raw
			if c.Object.RV != c.RV && m.shareRV == 0 {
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
	if m.initial != nil || m.shareRV != 0 || rv < m.sent || rv == m.sent && !repeat {
		return wire.Event{}, false
	}
	m.sent = rv
	return m.format.Bookmark(m.template, rv, false), true
}

func (m *mirrored) midState() bool { return m.initial != nil && !m.initial.endMarker }

func (m *mirrored) close() { m.subscription.Close() }
