package reads

import (
	"errors"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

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
	// the stream of all that follow.
	handOver func(wire.Event) (eventStream, error)
}

// A relay is the eventStream of a watch that is on the upstream, for good or until a
// mirror can take over.
type relay struct {
	relayOptions
	queue chan relayed
	head  *relayed // taken from the queue, and held back
	stop  func()
	next  eventStream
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

func (r *relay) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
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
		if len(dst) == cap(dst) || isObject && e.at.After(until) {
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
	return r.next.read(dst, until)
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
