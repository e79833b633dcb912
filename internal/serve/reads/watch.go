package reads

import (
	"errors"
	"io"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	bookmarkInterval = time.Minute
	// lastBookmarkLead is how long before its deadline a watch gets a bookmark.
	lastBookmarkLead = 2 * time.Second
)

// An eventStream supplies the events of a watch.
type eventStream interface {
	// read appends the next events to dst, until it is full or an object arrived
	// after the time until. It reports whether it stopped before an event. At a clean end
	// it returns io.EOF.
	read(dst []wire.Event, until time.Time) (events []wire.Event, more bool, err error)
	// bookmark returns a bookmark for what has been read, if one can be given.
	// Unless repeat is set, it must say more than the events have.
	bookmark(repeat bool) (wire.Event, bool)
	// midState reports whether some objects of an initial state have been read, and more may follow.
	midState() bool
	close()
}

// A watchLease is what a watch uses of an access.Lease.
type watchLease interface {
	ConfirmedUntil() (time.Time, error)
	Renew()
	CannotBeRenewed() bool
	Release()
}

// noLease is that of a watch which only the upstream has authorized, and which has a deadline instead.
type noLease struct{}

func (noLease) ConfirmedUntil() (time.Time, error) { return time.Now().Add(time.Hour), nil }
func (noLease) Renew()                             {}
func (noLease) CannotBeRenewed() bool              { return false }
func (noLease) Release()                           {}

// A Watch is an open watch. It has no goroutine and never blocks: its owner calls
// Next until that returns less than a full batch, and again after the request's Wake.
type Watch struct {
	Framing wire.Framing
	// InitialSize is roughly how many bytes the initial state of a streaming list has.
	InitialSize int

	events eventStream
	lease  watchLease
	wake   func()

	// Each of these times is zero if it never comes. timer wakes at the earliest.
	deadline, expiry, bookmarkAt time.Time
	timer                        *time.Timer

	// streamingList is set if the client waits for the bookmark that ends the initial state.
	streamingList bool
	bookmarks     bool
	forwardable   bool // whether the upstream could serve the same request
	// broken and unleased say why a watch has ended.
	broken, unleased bool
	bookmarkNow      atomic.Bool
	leaving          atomic.Bool
}

// Next appends the events that are ready to dst, which must have room for one. It
// reports whether the watch is still open. If the watch failed, the last event says why.
func (w *Watch) Next(dst []wire.Event) (events []wire.Event, open bool) {
	now := time.Now()
	until, err := w.lease.ConfirmedUntil()
	if apierrors.IsUnauthorized(err) && w.expiry.IsZero() {
		// A token that does not say when it expires has most likely done just that.
		w.expiry = now
	} else if err != nil {
		return w.end(dst, err), false
	}
	expired := reached(w.expiry, now)
	if expired {
		until = time.Time{}
	}

	events, more, err := w.events.read(dst, until)
	switch {
	case err != nil:
		return w.end(events, err), false
	case expired || w.leaving.Load():
		return w.end(w.appendBookmark(events, true), io.EOF), false
	case reached(w.deadline, now):
		return w.end(events, io.EOF), false
	case !more || IsFullBatch(events, cap(dst)):
	case w.forwardable && w.lease.CannotBeRenewed():
		// The lease holds an event back. The client resumes, and that request is forwarded.
		w.unleased = true
		return w.end(events, io.EOF), false
	default:
		w.lease.Renew()
	}

	if due := reached(w.bookmarkAt, now); due || w.bookmarkNow.Swap(false) {
		events = w.appendBookmark(events, false)
		if due {
			w.schedule(now)
		}
	}
	return events, true
}

// errCutShort takes the place of any other end of a watch within its initial state. That is
// not in the order of resourceVersions, so a client that resumed from its last object would
// never hear of the rest.
var errCutShort = apierrors.NewResourceExpired("the watch ended before its initial state did; start again")

func (w *Watch) end(events []wire.Event, err error) []wire.Event {
	switch {
	case w.events.midState() && !w.streamingList:
		if last := len(events) - 1; last >= 0 && events[last].Type == watch.Error {
			events = events[:last] // the upstream's
		}
		err = errCutShort
	case errors.Is(err, io.EOF):
		w.broken = errors.Is(err, errBroken)
		if merged, ok := w.events.(*mergedWatch); ok {
			return merged.park(events)
		}
		return events
	}
	return append(events, w.Framing.ErrorEvent(*responsewriters.ErrorToAPIStatus(err)))
}

func (w *Watch) appendBookmark(events []wire.Event, repeat bool) []wire.Event {
	if w.bookmarks {
		if bookmark, ok := w.events.bookmark(repeat); ok {
			return append(events, bookmark)
		}
	}
	return events
}

// schedule plans the next bookmark and sets the timer.
func (w *Watch) schedule(now time.Time) {
	if w.bookmarks {
		w.bookmarkAt = now.Add(bookmarkInterval)
		if last := w.deadline.Add(-lastBookmarkLead); last.After(now) {
			w.bookmarkAt = earliest(w.bookmarkAt, last)
		}
	}
	next := earliest(w.bookmarkAt, earliest(w.deadline, w.expiry))
	switch {
	case next.IsZero():
	case w.timer == nil:
		w.timer = time.AfterFunc(next.Sub(now), w.wake)
	default:
		w.timer.Reset(next.Sub(now))
	}
}

// Broken returns a 503 if a watch that has ended without an ERROR event did so
// because the upstream's stream broke off.
func (w *Watch) Broken() error {
	if !w.broken {
		return nil
	}
	return upstream.Unavailable(errors.New("its watch broke off"))
}

// Ending says why a watch that has ended without an ERROR event, and is not Broken, did so.
func (w *Watch) Ending() string {
	switch now := time.Now(); {
	case reached(w.expiry, now):
		return "the credential has expired"
	case w.leaving.Load():
		return "this replica is shutting down"
	case w.unleased:
		return "kubefan's reviews of the caller's access are failing"
	case reached(w.deadline, now):
		return "the watch has reached its timeout"
	default:
		return "its mirror has stopped, or the upstream has ended it"
	}
}

// Leave makes the watch end cleanly, after a bookmark, so that its client resumes
// elsewhere. It may be called from any goroutine.
func (w *Watch) Leave() {
	w.leaving.Store(true)
	w.wake()
}

// Stop releases what the watch holds.
func (w *Watch) Stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
	w.events.close()
	w.lease.Release()
}

func reached(t, now time.Time) bool { return !t.IsZero() && !now.Before(t) }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// A failure is the eventStream of a watch that kube-apiserver fails with an event
// rather than with a status.
type failure struct{ err error }

func (f failure) read(dst []wire.Event, _ time.Time) ([]wire.Event, bool, error) {
	return dst, false, f.err
}
func (failure) bookmark(bool) (wire.Event, bool) { return wire.Event{}, false }
func (failure) midState() bool                   { return false }
func (failure) close()                           {}
