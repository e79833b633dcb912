package feed

import (
	"context"
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A SharedCall lets many readers share the requests that prove them fresh. The answer to
// such a request is of use only to those who arrived before it was sent. So one request is
// under way at a time, and all who arrive meanwhile share the next. The zero value works.
type SharedCall[T any] struct {
	// Progress is for send to note its requests in, if readers are to give up on those that stall.
	Progress upstream.Progress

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

// Do returns the outcome of a call of send that began after the reader arrived. Every
// reader must give the same send, which must bound its own time. If ctx ends first, Do
// fails as upstream.Await does.
func (s *SharedCall[T]) Do(ctx context.Context, arrived time.Time, send func() (T, error)) (T, error) {
	c := s.join(arrived, send)
	if _, err := upstream.Await(ctx, c.done, s.Progress.StalledFor); err != nil {
		var none T
		return none, err
	}
	return c.result, c.err
}

func (s *SharedCall[T]) join(arrived time.Time, send func() (T, error)) *call[T] {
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
func (s *SharedCall[T]) run(send func() (T, error)) {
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
