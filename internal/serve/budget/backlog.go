package budget

import (
	"sync"
	"time"
)

// A Backlog is memory that a request holds for a client that has yet to read. It counts once
// it has lasted for a second, so that a change which goes to a crowd of prompt clients at once
// gets nobody dropped. It must be closed, and is safe for concurrent use.
type Backlog struct {
	claim *Claim
	drop  func()
	size  func() int64 // nil unless the backlog is from Track

	mu             sync.Mutex // guards the fields below
	since          time.Time  // zero while nothing is held
	own            int64
	shared         [][]byte
	listed, closed bool // listed says that it is in Budget.backlogs
}

// NewBacklog returns an empty backlog. If that is ever among the worst, the request is broken off.
func (c *Claim) NewBacklog() *Backlog { return &Backlog{claim: c, drop: c.abort} }

// Track returns a backlog that grows by itself, as size reports. If that is ever among the
// worst, drop is called to free it. Neither function may block.
func (c *Claim) Track(size func() int64, drop func()) *Backlog {
	l := &Backlog{claim: c, size: size, drop: drop}
	l.Hold(0)
	return l
}

// Abort breaks the request off, so that its client cannot take a part of the answer for the whole.
func (c *Claim) Abort() { c.abort() }

// Hold says what is held from now on: bytes of the request's own, and large objects that
// other requests may hold too, each of which is counted once. The backlog is as old as the
// first Hold after Clear.
func (l *Backlog) Hold(own int64, shared ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if l.own, l.shared = own, shared; l.since.IsZero() {
		l.since = time.Now()
	}
	if b := l.claim.budget; !l.listed {
		l.listed = true
		b.mu.Lock()
		defer b.mu.Unlock()
		b.backlogs[l] = struct{}{}
	}
}

// Clear says that the client has caught up.
func (l *Backlog) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.since, l.shared = time.Time{}, nil
}

// Close stops counting the backlog, whatever is held later.
func (l *Backlog) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.since, l.shared, l.closed = time.Time{}, nil, true
	if b := l.claim.budget; l.listed {
		l.listed = false
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.backlogs, l)
	}
}

// began reports whether something has been held ever since t.
func (l *Backlog) began(t time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.since.IsZero() && !l.since.After(t)
}

// measure returns the size of the backlog without the objects in counted, to which it adds its own.
func (l *Backlog) measure(counted map[*byte]bool) int64 {
	l.mu.Lock()
	held, size, shared := !l.since.IsZero(), l.own, l.shared
	l.mu.Unlock()
	if !held {
		return 0
	}
	if l.size != nil {
		size += l.size()
	}
	for _, object := range shared {
		if len(object) > 0 && !counted[&object[0]] {
			counted[&object[0]] = true
			size += int64(len(object))
		}
	}
	return size
}
