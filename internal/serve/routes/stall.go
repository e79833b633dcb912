package routes

import (
	"net/http"
	"sync"
	"time"
)

// A guardedWriter fails a write that the client has not taken within the timeout.
//
// A write deadline would do, but in HTTP/2 setting one is a message to the
// connection's goroutine and costs a good part of what the write does. So a timer
// sets the deadline only once it has passed.
type guardedWriter struct {
	http.ResponseWriter
	timeout   time.Duration
	tally     tally
	uncounted bool // leaves the bytes out of the tally
	timer     *time.Timer

	mu   sync.Mutex // keeps the timer off the ResponseWriter once the handler is done
	done bool
}

func (g *guardedWriter) Unwrap() http.ResponseWriter { return g.ResponseWriter }

func (g *guardedWriter) Write(p []byte) (int, error) {
	defer g.arm().Stop()
	n, err := g.ResponseWriter.Write(p)
	if !g.uncounted {
		g.tally.addBytes(n)
	}
	return n, err
}

func (g *guardedWriter) FlushError() error {
	defer g.arm().Stop()
	return http.NewResponseController(g.ResponseWriter).Flush()
}

func (g *guardedWriter) arm() *time.Timer {
	if g.timer == nil {
		g.timer = time.AfterFunc(g.timeout, g.drop)
	} else {
		g.timer.Reset(g.timeout)
	}
	return g.timer
}

func (g *guardedWriter) drop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.done {
		g.done = true
		g.tally.addStall()
		_ = http.NewResponseController(g.ResponseWriter).SetWriteDeadline(time.Now().Add(-time.Second))
	}
}

// finish bounds the last write, which net/http makes after the handler has returned.
func (g *guardedWriter) finish(r *http.Request) {
	g.mu.Lock()
	defer g.mu.Unlock()
	// Nothing would stop the timer of a stream that is closed, and it would keep the stream.
	closed := r.ProtoMajor == 2 && r.Context().Err() != nil
	if !g.done && !closed {
		_ = http.NewResponseController(g.ResponseWriter).SetWriteDeadline(time.Now().Add(g.timeout))
	}
	g.done = true
}
