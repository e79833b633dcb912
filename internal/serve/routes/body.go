package routes

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"slices"
	"sync"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

// How much of a body is gathered for one write. Large writes cost less CPU, and are used while
// there is memory to spare. The large size must be above gzipThreshold.
const largeWriteSize, smallWriteSize = 256 << 10, 64 << 10

var largeBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, largeWriteSize) }}

// A Body gathers the many small writes of an answer into few, and compresses them if that pays.
type Body struct {
	w         http.ResponseWriter
	writeSize int
	gzipAbove int // the size of a first write that has the body compressed; 0 for none

	started    bool
	gzip       *gzipMember // nil if the body is not compressed
	compressed bytes.Buffer
}

// NewBody takes the memory for writing a body of about this size, or fails with 429.
func (w *Response) NewBody(r *reads.Request, size int) (*Body, error) {
	b, copies := &Body{w: w, writeSize: largeWriteSize}, 1
	if acceptsGzip(r.Request) {
		b.gzipAbove, copies = gzipThreshold, 2
	}
	if r.Memory.TakeSpare(int64(copies * largeWriteSize)) {
		return b, nil
	}
	const margin = 1 << 10 // for what surrounds the objects
	b.writeSize, b.gzipAbove = min(size, smallWriteSize-margin)+margin, min(b.gzipAbove, smallWriteSize-1)
	return b, r.Memory.Take(int64(copies * b.writeSize))
}

// Send writes the whole body, which produce supplies.
func (b *Body) Send(produce func(*bufio.Writer) error) error {
	var buffer *bufio.Writer
	if b.writeSize == largeWriteSize {
		buffer, _ = largeBuffers.Get().(*bufio.Writer)
		defer largeBuffers.Put(buffer)
		defer buffer.Reset(nil)
	} else {
		buffer = bufio.NewWriterSize(nil, b.writeSize)
	}
	buffer.Reset(writerFunc(b.write))

	if err := produce(buffer); err != nil {
		return err
	}
	if err := buffer.Flush(); err != nil || b.gzip == nil {
		return err
	}
	b.gzip.end(&b.compressed)
	_, err := b.compressed.WriteTo(b.w)
	return err
}

func (b *Body) write(p []byte) (n int, err error) {
	if !b.started && b.gzipAbove > 0 && len(p) > b.gzipAbove {
		announceGzip(b.w)
		b.gzip = new(gzipMember)
	}
	b.started = true

	// A large object passes the buffer by, and comes in one write.
	for piece := range slices.Chunk(p, max(b.writeSize, smallWriteSize)) {
		if b.gzip == nil {
			_, err = b.w.Write(piece)
		} else if b.gzip.add(&b.compressed, piece); b.compressed.Len() >= b.writeSize/2 {
			_, err = b.compressed.WriteTo(b.w)
		}
		if err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// WriteContent writes the object or list of an answer from a mirror.
func WriteContent(w io.Writer, r *reads.Request, answer *reads.Answer) error {
	backlog := r.Memory.NewBacklog()
	defer backlog.Close()
	if list := answer.List; list != nil {
		if size := convertedSize(answer.Format, list.Largest); size > 0 {
			backlog.Hold(size)
		}
		return answer.Format.WriteList(w, *list.List)
	}
	if raw := answer.Object.Raw; len(raw) >= largeObjectSize {
		backlog.Hold(convertedSize(answer.Format, len(raw)), raw)
	}
	return answer.Format.WriteObject(w, answer.Object)
}
