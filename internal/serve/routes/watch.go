package routes

import (
	"bytes"
	"context"
	"net/http"
	"sync"

	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// serveWatch sends the events of a watch until either end is done. woken is raised by
// the request's Wake.
func (s *Server) serveWatch(w *Response, r *reads.Request, answer *reads.Answer, woken wakeup.Signal) {
	watch := answer.Watch
	defer watch.Stop()
	s.Track(watch)
	defer s.Untrack(watch)
	w.CountWatches(1)
	defer w.CountWatches(-1)

	w.Describe(r, answer)
	if wsstream.IsWebSocketRequest(r.Request) {
		serveWebSocket(w, r, watch, woken)
		return
	}
	SetContentType(w, watch.Framing.StreamType())
	out := &httpStream{w: w, framing: watch.Framing, gzip: watch.InitialSize > gzipThreshold && acceptsGzip(r.Request)}
	if out.gzip {
		announceGzip(w)
	}
	w.WriteHeader(http.StatusOK)
	if w.FlushError() == nil {
		pump(r.Context(), watch, woken, w, out.send)
	}
}

// A batch is the memory for one round of sending. An idle watch has none.
type batch struct {
	events  []wire.Event
	encoded []byte
	zipped  bytes.Buffer
}

const batchSize = 256

var batches = sync.Pool{New: func() any { return &batch{events: make([]wire.Event, 0, batchSize)} }}

// pump sends the events of a watch until either end is done. It sends all that
// are ready together, so a writer that is behind needs fewer writes.
func pump(ctx context.Context, watch *reads.Watch, woken wakeup.Signal, w *Response, send func(*batch) error) {
	for {
		b, _ := batches.Get().(*batch)
		var open bool
		b.events, open = watch.Next(b.events[:0:batchSize])
		idle := len(b.events) < batchSize
		if len(b.events) > 0 {
			w.CountEvents(len(b.events))
			open = send(b) == nil && open
		}
		clear(b.events)
		b.events = b.events[:0]
		batches.Put(b)

		if !open {
			return
		}
		if idle {
			select {
			case <-woken:
			case <-ctx.Done():
				return
			}
		}
	}
}

// An httpStream sends events in the body of a response.
type httpStream struct {
	w       *Response
	framing wire.Framing
	gzip    bool
}

func (h *httpStream) send(b *batch) error {
	for events := b.events; len(events) > 0; {
		b.encoded = b.encoded[:0]
		for ; len(events) > 0 && len(b.encoded) < WriteSize; events = events[1:] {
			b.encoded = h.framing.AppendFrame(b.encoded, events[0])
		}
		out := b.encoded
		if h.gzip {
			b.zipped.Reset()
			if err := writeGzipMember(&b.zipped, out); err != nil {
				return err
			}
			out = b.zipped.Bytes()
		}
		if _, err := h.w.Write(out); err != nil {
			return err
		}
	}
	return h.w.FlushError()
}
