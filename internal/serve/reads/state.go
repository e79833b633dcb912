package reads

import (
	"math"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// statePageSize is how much of its initial state a watch takes from the snapshot at
// a time, so that a crowd of them does not each hold a copy of the whole.
const statePageSize = wire.MaxRunLength

var errStateDropped = apierrors.NewResourceExpired("the initial state was read so slowly that kubefan had no memory left for its old objects; start again")

// An initialState is the objects with which a watch begins.
type initialState struct {
	at        time.Time // the lease must be confirmed until then for them to be sent
	endMarker bool
	begun     bool   // whether an object has been read
	unpin     func() // nil if the state is not pinned

	mu       sync.Mutex       // guards the fields below once the state is pinned
	snapshot *mirror.Snapshot // nil once page is the last
	page     []*wire.Object   // yet to be read; empty only at the end
	dropped  bool
}

// loadPage takes the page that starts at a key.
func (s *initialState) loadPage(from string) {
	if s.page = s.snapshot.List(from, statePageSize); len(s.page) < statePageSize {
		s.snapshot = nil
	}
}

// estimate returns the size of a small state in bytes, and math.MaxInt for one of several pages.
func (s *initialState) estimate() (size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.snapshot != nil {
		return math.MaxInt
	}
	for _, o := range s.page {
		size += len(o.Raw)
	}
	return size
}

// pin counts the old objects that the state keeps alive. If they are too many, it lets go of
// them at once, and the watch ends with 410 when its client next reads.
func (s *initialState) pin(r *Request, snapshot *mirror.Snapshot) {
	if s.estimate() < minPinnedSize {
		return
	}
	s.unpin = pin(r, snapshot, func() {
		s.mu.Lock()
		s.snapshot, s.page, s.dropped = nil, nil, true
		s.mu.Unlock()
		r.Wake()
	})
}

// read is as in eventStream, but the state ends where it reports that there is no more.
func (s *initialState) read(dst []wire.Event, format wire.Format, until time.Time) (_ []wire.Event, more bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropped {
		return dst, false, errStateDropped
	}
	for size := 0; len(s.page) > 0; {
		if len(dst) == cap(dst) || size >= BatchSize || s.at.After(until) {
			return dst, true, nil
		}
		o := s.page[0]
		event := format.Event(watch.Added, o.Raw)
		dst, size, s.begun = append(dst, event), size+len(event.Object), true
		if s.page = s.page[1:]; len(s.page) == 0 && s.snapshot != nil {
			s.loadPage(o.Key + "\x00")
		}
	}
	return dst, false, nil
}

// readRun takes the next run of objects, which is empty if none may be sent.
func (s *initialState) readRun(format wire.Format, until time.Time) wire.Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.page) == 0 || s.at.After(until) {
		return wire.Run{}
	}
	run, rest := format.InitialEvents(s.page).Cut()
	// Where a run ends must not depend on where a page does, so the page is filled up again.
	if last := s.page[len(s.page)-1].Key; s.snapshot != nil {
		more := s.snapshot.List(last+"\x00", int64(len(run.Objects)))
		if rest.Objects = append(rest.Objects, more...); len(more) < len(run.Objects) {
			s.snapshot = nil
		}
	}
	s.page, s.begun = rest.Objects, true
	run.Objects = slices.Clone(run.Objects) // or a slow client would keep the page alive
	return run
}

func (s *initialState) close() {
	if s.unpin != nil {
		s.unpin()
	}
}

// HasLargeState reports whether the watch is about to send several batches of initial state
// from a source. Only the owner of the watch may call it.
func (w *Watch) HasLargeState() bool {
	m, ok := w.events.(*mirrored)
	return ok && m.initial != nil && m.initial.estimate() > BatchSize
}

// NextRun is Next for an owner that takes an initial state in runs, before it first calls Next.
// It returns an empty run once Next has to take over, which need not be at the end of the state.
func (w *Watch) NextRun() wire.Run {
	m, ok := w.events.(*mirrored)
	if !ok || m.initial == nil {
		return wire.Run{}
	}
	until, err := w.lease.ConfirmedUntil()
	if err != nil || w.leaving.Load() || reached(earliest(w.expiry, w.deadline), time.Now()) {
		return wire.Run{}
	}
	return m.initial.readRun(m.format, until)
}
