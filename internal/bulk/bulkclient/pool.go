package bulkclient

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// linger keeps an unused socket for the watch that replaces the last one.
const linger = time.Second

// A Pool holds one socket for each identity that has a watch. The zero value works.
//
// Lock order: no two of Pool.mu, socket.mu and channel.mu are held together.
type Pool struct {
	running sync.WaitGroup

	mu      sync.Mutex // guards the fields below, and those of the entries
	entries map[identity]*entry
	closed  bool
}

// An entry is a socket that is opening or open, or one whose failure is remembered.
type entry struct {
	*socket
	users    int
	failed   bool        // the socket never opened
	idle     *time.Timer // closes the socket; runs while users is 0
	redialAt time.Time   // set if the server could not be reached
}

// acquire returns the socket of an identity, which stays open until release is
// called. If there is none, it starts one with the headers of r.
func (p *Pool) acquire(id identity, r *http.Request) (_ *socket, release func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, nil, net.ErrClosed
	}
	e := p.entries[id]
	if e == nil {
		e = p.start(id, r.Header.Clone(), time.Time{})
	} else if !e.redialAt.IsZero() {
		e = p.start(id, r.Header.Clone(), e.redialAt)
	}
	e.users++
	if e.idle != nil {
		e.idle.Stop()
	}
	return e.socket, sync.OnceFunc(func() { p.release(id, e) }), nil
}

func (p *Pool) release(id identity, e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e.users--; e.users > 0 || e.failed {
		return
	}
	e.idle = time.AfterFunc(linger, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if e.users == 0 && !e.failed {
			p.remove(id, e)
			e.stop()
		}
	})
}

// start requires p.mu.
func (p *Pool) start(id identity, header http.Header, notBefore time.Time) *entry {
	ctx, stop := context.WithCancel(context.Background())
	e := &entry{socket: newSocket(stop)}
	if p.entries == nil {
		p.entries = map[identity]*entry{}
	}
	p.entries[id] = e

	p.running.Go(func() {
		defer stop()
		conn, failure := dial(ctx, id, header, notBefore)
		if failure != nil {
			p.remember(id, e, failure)
			e.fail(failure.err)
			return
		}
		// Forgotten first, so that a watch which hears of the end gets a new socket.
		e.run(ctx, conn, func() { p.forget(id, e) })
	})
	return e
}

// remember keeps an entry for as long as its failure holds.
func (p *Pool) remember(id identity, e *entry, failure *dialFailure) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.failed = true
	if failure.holdsFor == 0 {
		p.remove(id, e)
		return
	}
	if failure.unreachable() {
		e.redialAt = time.Now().Add(failure.holdsFor)
	}
	time.AfterFunc(failure.holdsFor, func() { p.forget(id, e) })
}

func (p *Pool) forget(id identity, e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(id, e)
}

// remove requires p.mu.
func (p *Pool) remove(id identity, e *entry) {
	if p.entries[id] == e {
		delete(p.entries, id)
	}
}

// Close closes every socket and waits for its goroutines. Later watches fail.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	for _, e := range p.entries {
		e.stop()
	}
	p.mu.Unlock()
	p.running.Wait()
}
