package routes

import (
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/serve/budget"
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
	backlog     *budget.Backlog // what a write that is blocked holds

	mu     sync.Mutex // keeps other goroutines off the ResponseWriter once the handler is done
	done   bool
	socket net.Conn // set if the request has been upgraded to a WebSocket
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
		w.timer = time.AfterFunc(w.stallTimeout(), w.stall)
	} else {
		w.timer.Reset(w.stallTimeout())
	}
	return w.timer
}

func (w *Response) stall() {
	if w.breakOff() {
		w.countStall()
	}
}

func (w *Response) abort() { w.breakOff() }

// breakOff fails the write that is under way and all later ones. It reports false if the
// answer had already ended.
func (w *Response) breakOff() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.done {
		return false
	}
	w.done = true
	if past := time.Now().Add(-time.Second); w.socket != nil {
		_ = w.socket.SetDeadline(past) // a failed read ends a socket that is not writing
	} else {
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(past)
	}
	return true
}

func (w *Response) setSocket(conn net.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.socket = conn
}

func (w *Response) isDone() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.done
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
