package routes

import (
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
	out := &httpStream{w: w, framing: watch.Framing, gzip: watch.InitialSize > gzipThreshold && acceptsGzip(r.Request)}
	if out.gzip {
		announceGzip(w)
	}
	w.WriteHeader(http.StatusOK)
	if w.FlushError() == nil {
		p.run(r.Context(), out.send)
	}
}

// An httpStream sends events in the body of a response.
type httpStream struct {
	w       *Response
	framing wire.Framing
	gzip    bool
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
	return h.w.FlushError()
}

func (h *httpStream) write(b *batch, p []byte) error {
	for piece := range slices.Chunk(p, 2*b.size) {
		if h.gzip {
			// Each piece is a whole member, so that the stream is valid gzip wherever it ends.
			var member gzipMember
			b.zipped.Reset()
			member.add(&b.zipped, piece)
			member.end(&b.zipped)
			piece = b.zipped.Bytes()
		}
		if _, err := h.w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}
