package routes

import (
	"net/http"
	"sync"
	"time"
)

// A Response is the writer of one request's answer. It counts what the request takes, and
// fails a write that the client has not taken within the stall timeout.
//
// A write deadline would do for that, but in HTTP/2 setting one is a message to the
// connection's goroutine and costs a good part of what the write does. So a timer
// sets the deadline only once it has passed.
type Response struct {
	http.ResponseWriter
	server      *Server
	account     *account // of the caller; nil before Admit
	countsBytes bool
	timer       *time.Timer

	mu   sync.Mutex // keeps the timer off the ResponseWriter once the handler is done
	done bool
}

// Unwrap is for http.ResponseController.
func (w *Response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *Response) Write(p []byte) (int, error) {
	defer w.arm().Stop()
	n, err := w.ResponseWriter.Write(p)
	w.countBytes(n)
	return n, err
}

// FlushError sends what has been written so far.
func (w *Response) FlushError() error {
	defer w.arm().Stop()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *Response) stallTimeout() time.Duration { return w.server.options.Limits.StallTimeout }

func (w *Response) arm() *time.Timer {
	if w.timer == nil {
		w.timer = time.AfterFunc(w.stallTimeout(), w.drop)
	} else {
		w.timer.Reset(w.stallTimeout())
	}
	return w.timer
}

func (w *Response) drop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.done {
		w.done = true
		w.countStall()
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// finish bounds the last write, which net/http makes after the handler has returned.
func (w *Response) finish(r *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	// Nothing would stop the timer of a stream that is closed, and it would keep the stream.
	closed := r.ProtoMajor == 2 && r.Context().Err() != nil
	if !w.done && !closed {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(time.Now().Add(w.stallTimeout()))
	}
	w.done = true
}
