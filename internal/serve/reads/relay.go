package reads

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// forwardWatch has the upstream serve a watch, and passes its events on for as
// long as the caller has a lease.
func (s *Service) forwardWatch(r *Request) *Answer {
	resp, err := s.send(r, r.URL, eventHeader(r.Header))
	if err != nil {
		return &Answer{Forwarded: true, Failure: err}
	}
	if resp.StatusCode != http.StatusOK {
		return forwarded(resp)
	}
	framing, err := wire.FramingOf(resp.Header.Get("Content-Type"))
	if err != nil {
		_ = resp.Body.Close()
		return &Answer{Forwarded: true, Failure: apierrors.NewInternalError(err)}
	}
	lease, err := s.Authorize(r)
	if err != nil {
		_ = resp.Body.Close()
		return &Answer{Forwarded: true, Failure: err}
	}

	// Bookmarks and the timeout are the upstream's.
	w := &Watch{Framing: framing, lease: lease, wake: r.Wake, expiry: r.Caller.Expires}
	w.source = startRelay(resp.Body, framing, r.Wake, relayOptions{})
	w.schedule(time.Now())
	return &Answer{Forwarded: true, Warnings: resp.Header.Values("Warning"), Watch: w}
}

// eventHeader returns the headers of a watch whose events will be read here.
func eventHeader(header http.Header) http.Header {
	header = endToEnd(header)
	header.Del("Accept-Encoding")
	return header
}

// errBroken counts as a clean end, since client-go relists on an ERROR event.
var errBroken = fmt.Errorf("the upstream's watch broke off: %w", io.EOF)

// relayBuffer is how many events a relay reads ahead. Beyond that, a slow client
// holds up only its own watch on the upstream.
const relayBuffer = 16

type relayOptions struct {
	dropBookmarks bool
	// unmarkedState says that the events before the handover are an initial state
	// whose end the client is not told of.
	unmarkedState bool
	// handOver, if set, sees each event after it has been passed on, and may return
	// the source of all that follow.
	handOver func(wire.Event) (source, error)
}

// A relay is the source of a watch that is on the upstream, for good or until a
// mirror can take over.
type relay struct {
	relayOptions
	queue chan relayed
	head  *relayed // taken from the queue, and held back
	stop  func()
	next  source
}

type relayed struct {
	wire.Event
	at  time.Time
	end error // set, in place of an event, when the stream has ended
}

func startRelay(stream io.ReadCloser, framing wire.Framing, wake func(), options relayOptions) *relay {
	queue, stopped := make(chan relayed, relayBuffer), make(chan struct{})
	go func() {
		for read := framing.ReadEvents(stream); ; {
			event, err := read()
			select {
			case queue <- relayed{event, time.Now(), err}:
				wake()
			case <-stopped:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	return &relay{relayOptions: options, queue: queue, stop: func() {
		close(stopped)
		_ = stream.Close()
	}}
}

func (r *relay) read(dst []wire.Event, horizon time.Time) ([]wire.Event, bool, error) {
	for r.next == nil {
		if r.head == nil {
			select {
			case e := <-r.queue:
				r.head = &e
			default:
				return dst, false, nil
			}
		}

		e := r.head
		if errors.Is(e.end, io.EOF) {
			return dst, false, io.EOF
		} else if e.end != nil {
			return dst, false, errBroken
		}
		isObject := e.Type != watch.Bookmark && e.Type != watch.Error
		if len(dst) == cap(dst) || isObject && e.at.After(horizon) {
			return dst, true, nil
		}
		r.head = nil
		if e.Type != watch.Bookmark || !r.dropBookmarks {
			dst = append(dst, e.Event)
		}
		if e.Type == watch.Error {
			r.unmarkedState = false
			return dst, false, io.EOF
		}
		if r.handOver == nil {
			continue
		}
		next, err := r.handOver(e.Event)
		if err != nil {
			r.unmarkedState = false
			return dst, false, err
		}
		if next != nil {
			r.stop()
			*r = relay{next: next}
		}
	}
	return r.next.read(dst, horizon)
}

func (r *relay) bookmark(repeat bool) (wire.Event, bool) {
	if r.next == nil {
		return wire.Event{}, false
	}
	return r.next.bookmark(repeat)
}

func (r *relay) midState() bool { return r.unmarkedState }

func (r *relay) close() {
	if r.next == nil {
		r.stop()
	} else {
		r.next.close()
	}
}
