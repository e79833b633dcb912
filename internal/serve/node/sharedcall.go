package node

import (
	"context"
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A sharedCall lets many readers share the requests that prove them fresh. The answer to
// such a request is of use only to those who arrived before it was sent. So one request is
// under way at a time, and all who arrive meanwhile share the next. The zero value works.
type sharedCall[T any] struct {
	mu      sync.Mutex // guards the fields below
	running bool
	last    *call[T] // the latest that was sent
	next    *call[T] // not yet sent, so whoever arrives may still join it
}

type call[T any] struct {
	sent   time.Time
	done   chan struct{} // closed once result and err are set
	result T
	err    error
}

// do returns the outcome of a call of send that began after the reader arrived. Every
// reader must give the same send, which must bound its own time. If ctx ends first, do
// fails with 503.
func (s *sharedCall[T]) do(ctx context.Context, arrived time.Time, send func() (T, error)) (T, error) {
	c := s.join(arrived, send)
	select {
	case <-c.done:
		return c.result, c.err
	case <-ctx.Done():
		var none T
		return none, upstream.Unavailable(ctx.Err())
	}
}

func (s *sharedCall[T]) join(arrived time.Time, send func() (T, error)) *call[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last != nil && s.last.sent.After(arrived) {
		return s.last
	}
	if s.next == nil {
		s.next = &call[T]{done: make(chan struct{})}
	}
	if !s.running {
		s.running = true
		go s.run(send)
	}
	return s.next
}

// run makes one call after another for as long as readers join them.
func (s *sharedCall[T]) run(send func() (T, error)) {
	for {
		s.mu.Lock()
		c := s.next
		if s.next, s.running = nil, c != nil; c != nil {
			s.last, c.sent = c, time.Now()
		}
		s.mu.Unlock()
		if c == nil {
			return
		}
		c.result, c.err = send()
		close(c.done)
	}
}
