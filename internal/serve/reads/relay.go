package reads

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/tidwall/gjson"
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
	// inState is set while the stream is in its initial state. That has only ADDED events, so
	// a bookmark or any other change shows that it is over.
	inState bool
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

	begun   bool   // whether an object has been read
	columns []byte // of a dropped bookmark that was a Table, until an object has taken them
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
		if dst = r.appendEvent(dst, e.Event); e.Type == watch.Error {
			return dst, false, io.EOF
		}
		if r.handOver == nil {
			continue
		}
		next, err := r.handOver(e.Event)
		if err != nil {
			return dst, false, err
		}
		if next != nil {
			r.stop()
			*r = relay{next: next}
		}
	}
	return r.next.read(dst, until)
}

// noColumns is in each Table of a watch but the first.
const noColumns = `"columnDefinitions":null`

// appendEvent appends an event as the client is to get it, if at all.
func (r *relay) appendEvent(dst []wire.Event, e wire.Event) []wire.Event {
	r.inState = r.inState && (e.Type == watch.Added || e.Type == watch.Error)
	switch {
	case e.Type == watch.Error:
	case e.Type != watch.Bookmark:
		if r.columns != nil {
			e.Object = bytes.Replace(e.Object, []byte(noColumns), r.columns, 1)
		}
		r.begun, r.columns = true, nil
	case r.dropBookmarks:
		if columns := gjson.GetBytes(e.Object, "columnDefinitions"); columns.IsArray() {
			r.columns = []byte(strings.TrimSuffix(noColumns, "null") + columns.Raw)
		}
		return dst
	}
	return append(dst, e)
}

func (r *relay) bookmark(repeat bool) (wire.Event, bool) {
	if r.next == nil {
		return wire.Event{}, false
	}
	return r.next.bookmark(repeat)
}

func (r *relay) midState() bool { return r.inState && r.begun }

func (r *relay) close() {
	if r.next == nil {
		r.stop()
	} else {
		r.next.close()
	}
}
