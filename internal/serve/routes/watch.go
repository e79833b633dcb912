package routes

import (
	"bytes"
	"net/http"
	"slices"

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
	p, err := newPump(w, r, answer, woken)
	if err != nil {
		w.Fail(r, err)
		return
	}
	defer p.backlog.Close()
	s.Track(watch)
	defer s.Untrack(watch)
	w.CountWatches(1)
	defer w.CountWatches(-1)

	w.Describe(r, answer)
	if wsstream.IsWebSocketRequest(r.Request) {
		serveWebSocket(w, r, p)
		return
	}
	SetContentType(w, watch.Framing.StreamType())
	out := &httpStream{w: w, framing: watch.Framing}
	if compressesState(r, watch) {
		out.gzip = new(gzipMember)
		announceGzip(w)
		defer out.endGzip()
	}
	w.WriteHeader(http.StatusOK)
	if out.sendRuns(watch) == nil && w.FlushError() == nil {
		p.run(r.Context(), out.send)
	}
}

func compressesState(r *reads.Request, watch *reads.Watch) bool {
	return watch.InitialSize > gzipThreshold && acceptsGzip(r.Request)
}

// An httpStream sends events in the body of a response.
type httpStream struct {
	w       *Response
	framing wire.Framing
	// gzip is nil unless the stream is compressed. All of it is one member.
	gzip *gzipMember
	// live is set once the initial state has been sent. Later events are not compressed, since
	// that would be done again for each client.
	live bool
}

// sendRuns sends as much of a compressed initial state as the watch gives in runs.
func (h *httpStream) sendRuns(watch *reads.Watch) error {
	if h.gzip == nil {
		return nil
	}
	z := &runWriter{w: h.w, member: h.gzip}
	for run := watch.NextRun(); len(run.Objects) > 0; run = watch.NextRun() {
		h.w.CountEvents(len(run.Objects))
		if err := z.write(run); err != nil {
			return err
		}
	}
	return nil
}

func (h *httpStream) endGzip() {
	var end bytes.Buffer
	h.gzip.end(&end)
	_, _ = end.WriteTo(h.w) // the client may have left
}

func (h *httpStream) send(b *batch) error {
	b.encoded = b.encoded[:0]
	for _, e := range b.events {
		if len(e.Object) < largeObjectSize && len(b.encoded) < b.size+b.size/2 {
			b.encoded = h.framing.AppendFrame(b.encoded, e)
			continue
		}
		// A crowd that gets a large object does not each make a copy of it.
		start, end := h.framing.AppendFrameStart(b.encoded, e)
		for _, part := range [...][]byte{start, e.Object} {
			if err := h.write(b, part); err != nil {
				return err
			}
		}
		b.encoded = append(start[:0], end...)
	}
	if err := h.write(b, b.encoded); err != nil {
		return err
	}
	h.live = h.live || h.gzip != nil && slices.ContainsFunc(b.events, wire.Event.EndsInitialEvents)
	return h.w.FlushError()
}

func (h *httpStream) write(b *batch, p []byte) error {
	for piece := range slices.Chunk(p, 2*b.size) {
		if h.gzip != nil {
			if b.zipped.Reset(); h.live {
				h.gzip.store(&b.zipped, piece)
			} else {
				h.gzip.add(&b.zipped, piece)
			}
			piece = b.zipped.Bytes()
		}
		if _, err := h.w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
