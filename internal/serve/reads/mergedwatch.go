package reads

import (
	"cmp"
	"context"
	"io"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A mergedWatch is the eventStream of a merge. Each piece has a Watch of its own, with its own
// lease. Their events come in no common order.
//
// Lock order: mu, then readyMu.
type mergedWatch struct {
	*merge
	query         *query
	streamingList bool // as in Watch
	deadline      time.Time
	stop          context.CancelFunc // ends keep, and the requests for the pieces
	refused       wakeup.Signal      // raised when the cluster has taken a piece away

	readyMu sync.Mutex    // guards ready, and isReady of each piece
	ready   []*pieceWatch // that may have something to say, in the order of their turns

	mu       sync.Mutex // guards the fields below
	pieces   map[view.Piece]*pieceWatch
	layout   layout
	nextRank int
	warnings []string
	// These are sent in this order, and before anything more is read from a piece.
	queue    []wire.Event
	departed []*wire.Object // that have left the view
	err      error

	// awaited counts the pieces that have yet to finish their part of the client's initial state.
	awaited    int
	inState    bool         // until the end of that state has been queued
	afterState []wire.Event // the changes that a streaming list must not get before that

	rv, newest uint64     // as in position
	last       wire.Event // the latest that was about an object
}

// A pieceWatch is the watch of one piece.
type pieceWatch struct {
	piecePosition
	watch   *Watch // nil until it is open, and once it has been refused
	refused bool
	begun   bool // whether the client has had some of its initial state. That is over once rv is set.
	awaited bool // as in mergedWatch
	memory  int64
	isReady bool
}

// errPositionUnknown has the client list again.
var errPositionUnknown = apierrors.NewResourceExpired("kubefan cannot tell which objects of this view the client holds; list again and watch from that list")

func (m *merge) watch(q *query) (*Answer, error) {
	ctx, stop := withoutValues(m.Context())
	w := watchFor(m.Request, m.format.Encoding)
	w.deadline = time.Now().Add(q.lifetime())
	answer := &Answer{Watch: w, Format: m.format}
	s := &mergedWatch{
		merge: m, query: q, streamingList: w.streamingList, deadline: w.deadline,
		stop: stop, refused: wakeup.New(), pieces: map[view.Piece]*pieceWatch{},
	}

	switch err := s.start(ctx, answer); {
	case err == nil:
		w.events = s
		go s.keep(ctx)
	case apierrors.IsResourceExpired(err):
		s.close()
		m.share.Close()
		w.events = failure{err}
	default:
		s.close()
		return nil, err
	}
	if w.lease = (noLease{}); m.share.Lease() != nil {
		w.lease = m.share.Lease()
	}
	w.schedule(time.Now())
	return answer, nil
}

// start opens the first pieces, and says in the answer what they are.
func (s *mergedWatch) start(ctx context.Context, answer *Answer) (err error) {
	if want := s.query.freshness; want.Match != feed.Exact {
		s.inState = true
	} else if err := s.restore(s.delegator.positions.take(s.key(), cue{rv: want.RV, connection: s.RemoteAddr})); err != nil {
		return err
	}
	if settled, err := s.update(ctx, true); err != nil {
		return err
	} else if !settled {
		s.refused.Raise()
	}
	if s.inState && len(s.pieces) == 0 {
		s.rv, err = s.share.Revision(ctx)
	}

	answer.Forwarded, answer.Warnings = len(s.pieces) > 0, s.warnings
	for _, p := range s.pieces {
		if p.awaited = s.inState; p.awaited {
			s.awaited++
		}
		_, isMirrored := p.watch.events.(*mirrored)
		answer.Forwarded = answer.Forwarded && !isMirrored
		answer.Watch.InitialSize += min(p.watch.InitialSize, math.MaxInt32)
	}
	if !s.query.endMarker {
		answer.Watch.InitialSize = 0
	}
	return err
}

func (s *mergedWatch) restore(from *position) error {
	if from == nil {
		return errPositionUnknown
	}
	s.form, s.rv, s.newest = from.form, from.rv, from.newest
	for _, p := range from.pieces {
		s.pieces[p.Piece], s.nextRank = &pieceWatch{piecePosition: *p}, max(s.nextRank, p.rank+1)
	}
	s.updateLayout()
	return nil
}

func (s *mergedWatch) wake(p *pieceWatch) {
	s.enqueue(p)
	s.Wake()
}

func (s *mergedWatch) enqueue(p *pieceWatch) {
	s.readyMu.Lock()
	defer s.readyMu.Unlock()
	if !p.isReady {
		p.isReady, s.ready = true, append(s.ready, p)
	}
}

// nextReady returns nil if no piece is ready.
func (s *mergedWatch) nextReady() *pieceWatch {
	s.readyMu.Lock()
	defer s.readyMu.Unlock()
	if len(s.ready) == 0 {
		s.ready = nil
		return nil
	}
	p := s.ready[0]
	p.isReady, s.ready = false, s.ready[1:]
	return p
}

func (s *mergedWatch) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if until.Before(time.Now()) {
		return dst, s.hasNews(), nil
	}
	for size := 0; len(dst) < cap(dst) && size < BatchSize; {
		var e wire.Event
		switch {
		case len(s.queue) > 0:
			e, s.queue[0], s.queue = s.queue[0], wire.Event{}, s.queue[1:]
		case len(s.departed) > 0:
			e, s.departed = s.form.event(watch.Deleted, s.departed[0]), s.departed[1:]
		case s.err != nil:
			return dst, false, s.err
		case s.inState && s.awaited == 0:
			s.endState()
			continue
		default:
			p := s.nextReady()
			if s.queue, s.departed = nil, nil; p == nil {
				return dst, false, nil
			}
			s.pull(p)
			continue
		}
		if dst, size = append(dst, e), size+len(e.Object); e.Type != watch.Bookmark {
			s.last = e
		}
	}
	return dst, true, nil
}

func (s *mergedWatch) hasNews() bool {
	s.readyMu.Lock()
	defer s.readyMu.Unlock()
	return len(s.queue)+len(s.departed)+len(s.ready) > 0 || s.err != nil || s.inState
}

// holdsChanges reports whether the client is to get nothing but its initial state for now.
func (s *mergedWatch) holdsChanges() bool { return s.inState && s.streamingList }

func (s *mergedWatch) endState() {
	s.inState, s.rv = false, s.progress()
	s.newest = max(s.newest, s.rv) // a client that was cut off within its state may present any object's
	if s.query.endMarker {
		s.queue = append(s.queue, s.form.bookmark(s.rv, true))
	}
	s.queue, s.afterState = append(s.queue, s.afterState...), nil
	for _, p := range s.pieces {
		s.enqueue(p)
	}
}

// progress returns a revision up to which the client has every piece that it has a state of.
func (s *mergedWatch) progress() (rv uint64) {
	for _, p := range s.pieces {
		if p.rv != 0 && (rv == 0 || p.rv < rv) {
			rv = p.rv
		}
	}
	return cmp.Or(rv, s.rv)
}

// pullSize is how many events a piece gives before the next has its turn.
const pullSize = 16

// pull queues the next events of a piece.
func (s *mergedWatch) pull(p *pieceWatch) {
	if p.watch == nil || !p.awaited && s.holdsChanges() {
		return
	}
	var scratch [pullSize]wire.Event
	events, open := p.watch.Next(scratch[:0])
	for _, e := range events {
		if e.Type == watch.Error {
			s.endPiece(p, upstream.StatusError(e.Object, http.StatusInternalServerError))
			return
		} else if s.err = s.accept(p, e); s.err != nil {
			return
		}
	}
	switch {
	case !open && p.watch.broken:
		s.err = errBroken
	case !open:
		s.err = io.EOF
	case IsFullBatch(events, pullSize):
		s.enqueue(p)
	}
	_ = s.recount(p) // only tombstones have grown, and it lets go of those rather than fail
}

// endPiece leaves it to keep to tell the client of a piece that has been refused.
func (s *mergedWatch) endPiece(p *pieceWatch, err error) {
	if !apierrors.IsForbidden(err) {
		s.err = err
		return
	}
	s.closePiece(p)
	p.refused = true
	s.refused.Raise()
}

// accept notes an event of a piece, and queues it unless it is not for the client.
func (s *mergedWatch) accept(p *pieceWatch, e wire.Event) error {
	// The mirror knows its objects and its position, so its events need not be read.
	var o forwardedObject
	var rv uint64
	if m, isMirrored := p.watch.events.(*mirrored); isMirrored && p.tombstones == nil && !s.layout.overlaps {
		rv = m.sent
	} else {
		var err error
		if o, err = s.form.readEvent(e.Object); err != nil {
			return apierrors.NewInternalError(err)
		}
		rv = o.object.RV
	}

	isState := p.rv == 0 && e.Type == watch.Added
	if !isState {
		if p.rv = max(p.rv, rv); p.awaited {
			p.awaited = false
			s.awaited--
		}
	}
	if e.Type == watch.Bookmark || s.layout.overlaps && !s.layout.owns(p.Piece, pieceOf(o.object)) {
		return nil
	}
	p.begun, p.mark, s.newest = true, mirror.Mark{}, max(s.newest, rv)
	if p.tombstones != nil && e.Type == watch.Deleted {
		delete(p.tombstones, o.object.Key)
	} else if p.tombstones != nil {
		p.tombstones[o.object.Key] = o.tombstone
	}
	if s.query.table != nil {
		e = s.form.event(e.Type, o.object)
	}

	switch {
	case isState && p.awaited && !s.query.initialState:
	case !isState && s.holdsChanges():
		s.afterState = append(s.afterState, e)
	default:
		s.queue = append(s.queue, e)
	}
	return nil
}

// bookmark gives none, since no resourceVersion says what the client holds. See park.
func (s *mergedWatch) bookmark(bool) (wire.Event, bool) { return wire.Event{}, false }

func (s *mergedWatch) midState() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaited > 0 && s.last.Object != nil
}

// park remembers the client's position for its next watch, once this one has ended cleanly after
// some events. It appends the bookmark that the client is to come back with, if it takes those.
func (s *mergedWatch) park(events []wire.Event) []wire.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.inState || len(s.queue)+len(s.departed) > 0 {
		return events
	}
	at := &position{form: s.form, rv: s.rv, newest: s.newest}
	for _, p := range s.pieces {
		if s.settle(p); p.rv == 0 && p.begun {
			return events
		}
		at.pieces = append(at.pieces, new(p.piecePosition))
	}
	slices.SortFunc(at.pieces, func(a, b *piecePosition) int { return cmp.Or(cmp.Compare(a.rank, b.rank), a.Compare(b.Piece)) })

	if s.query.bookmarks {
		at.rv = s.progress()
		events = append(events, s.form.bookmark(at.rv, false))
	} else if s.last.Object != nil {
		last, err := s.form.readEvent(s.last.Object)
		if err != nil {
			return events
		}
		at.rv, at.newest = last.object.RV, max(at.newest, last.object.RV)
	}
	s.delegator.positions.save(s.key(), s.cueFor(at), at.clone(), s.Memory)
	return events
}

func (s *mergedWatch) close() {
	s.stop()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.pieces {
		s.removePiece(p)
	}
	s.err = context.Canceled
}
