package routes

import (
	"net/http"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// What the parts of a request count for in the memory budget, in bytes.
const (
	// requestMemory is a request's goroutine and stream, and a watch's lease and subscription.
	requestMemory = 16 << 10
	// ParsedMemory is what each byte of a path, a selector or a header takes once it is parsed.
	ParsedMemory = 4
	// stateMemory is the buffers of a watch while it sends a large initial state.
	stateMemory = 2 * reads.BatchSize
	// largeStateMemory is what large batches add to that.
	largeStateMemory = 2*largeWriteSize - stateMemory
	// socketMemory is the connection and the second goroutine of a WebSocket.
	socketMemory = 32 << 10
	// RelayMemory is what a watch takes beyond that if it is forwarded.
	RelayMemory = 16 << 10
	// ReadAheadMemory is what piles up of a forwarded answer if the client is slower than the
	// upstream.
	ReadAheadMemory = upstream.StreamWindow
	// copyMemory is the buffer and the upstream's stream through which an answer is forwarded.
	copyMemory = 48 << 10

	// largeObjectSize is the size from which an object is written without a copy.
	largeObjectSize = 32 << 10
)

// TakeMemory counts what any request takes while it is open, or fails with 429.
func TakeMemory(r *reads.Request) error { return r.Memory.Take(memoryOf(r)) }

func memoryOf(r *reads.Request) int64 {
	size := len(r.RequestURI) * ParsedMemory
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return int64(requestMemory + size)
}

// convertedSize returns the memory for writing a large object in a format, beyond the object itself.
func convertedSize(f wire.Format, size int) int64 {
	const mostMetadata = 256 << 10 // which is the limit on annotations
	switch {
	case size < largeObjectSize:
		return 0
	case f.Pretty:
		return 3 * int64(size)
	case f.Metadata != "":
		return int64(min(size, mostMetadata))
	default:
		return 0
	}
}

// holdEvents counts a batch of events while it is sent, beside other memory that has not
// been taken beforehand. A small object counts twice, as it is copied into its frame.
func holdEvents(backlog *budget.Backlog, events []wire.Event, other int64) {
	var large [][]byte
	for _, e := range events {
		if len(e.Object) >= largeObjectSize {
			large = append(large, e.Object)
		} else {
			other += 2 * int64(len(e.Object))
		}
	}
	if other > requestMemory || large != nil {
		backlog.Hold(max(other, 0), large...)
	} else {
		backlog.Clear()
	}
}

// prepareToForward takes the memory for forwarding a request, or fails with 429. It returns
// where to write the answer.
func (w *Response) prepareToForward(r *reads.Request) (http.ResponseWriter, error) {
	if r.IsList() {
		return w, r.Memory.Take(copyMemory + ReadAheadMemory)
	}
	// Other answers are mostly too small to pile up. A body is read ahead, so that it can be sent again.
	size := int64(copyMemory)
	if r.ContentLength > 0 && r.ContentLength <= upstream.MaxRepeatableSize {
		size += 2 * r.ContentLength
	}
	return forwardingWriter{w}, r.Memory.Take(size)
}

// A forwardingWriter counts what piles up of a forwarded answer while a write of it is blocked.
type forwardingWriter struct{ *Response }

func (w forwardingWriter) Write(p []byte) (int, error) {
	w.backlog.Hold(ReadAheadMemory)
	defer w.backlog.Clear()
	return w.Response.Write(p)
}

func (w forwardingWriter) FlushError() error {
	w.backlog.Hold(ReadAheadMemory)
	defer w.backlog.Clear()
	return w.Response.FlushError()
}
