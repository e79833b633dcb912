package routes

import (
	"bytes"
	"slices"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// An httpStream sends events in the body of a response.
type httpStream struct {
	w       *Response
	framing wire.Framing
	// gzip is nil unless the stream is compressed. All of it is one member.
	gzip   *gzipMember
	format wire.Format // of a stream that is compressed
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
	b.zipped.Reset()
	for _, e := range b.events {
		if err := h.add(b, e); err != nil {
			return err
		}
	}
	if err := h.write(b, b.encoded); err != nil {
		return err
	}
	if _, err := b.zipped.WriteTo(h.w); err != nil {
		return err
	}
	return h.w.FlushError()
}

// add takes an event. What it has not yet written is b.zipped, and then b.encoded.
func (h *httpStream) add(b *batch, e wire.Event) error {
	if s, ok := h.compressed(e); ok {
		if err := h.write(b, b.encoded); err != nil {
			return err
		}
		b.encoded = b.encoded[:0]
		if h.gzip.splice(&b.zipped, s); len(s.blocks) < largeObjectSize {
			b.zipped.Write(s.blocks)
			return nil
		}
		if _, err := b.zipped.WriteTo(h.w); err != nil {
			return err
		}
		_, err := h.w.Write(s.blocks)
		return err
	}

	if len(e.Object) < largeObjectSize && len(b.encoded) < b.size+b.size/2 {
		b.encoded = h.framing.AppendFrame(b.encoded, e)
		return nil
	}
	// A crowd that gets a large object does not each make a copy of it.
	start, end := h.framing.AppendFrameStart(b.encoded, e)
	for _, part := range [...][]byte{start, e.Object} {
		if err := h.write(b, part); err != nil {
			return err
		}
	}
	b.encoded = append(start[:0], end...)
	return nil
}

// compressed returns an event as it has been compressed for all who get it in gzip.
func (h *httpStream) compressed(e wire.Event) (_ segment, ok bool) {
	if h.gzip == nil {
		return segment{}, false
	}
	run, ok := h.format.RunOf(e)
	if !ok {
		return segment{}, false
	}
	return h.w.server.changes.get(run)
}

// write writes b.zipped and then p, unless p is empty.
func (h *httpStream) write(b *batch, p []byte) (err error) {
	for piece := range slices.Chunk(p, 2*b.size) {
		if h.gzip == nil {
			_, err = h.w.Write(piece)
		} else {
			h.gzip.add(&b.zipped, piece)
			_, err = b.zipped.WriteTo(h.w)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
