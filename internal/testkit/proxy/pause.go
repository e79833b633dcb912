package proxy

import (
	"net/http"
	"slices"
	"sync"
)

// A pause keeps matching requests waiting until it is released.
type pause struct {
	match    Match
	released chan struct{}
}

// pauses are those of one kind that are in force. The zero value has none.
type pauses struct {
	mu     sync.Mutex // guards active
	active []*pause
}

// add begins a pause. Its release may be called more than once.
func (ps *pauses) add(match Match) (release func()) {
	p := &pause{match, make(chan struct{})}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.active = append(ps.active, p)
	return sync.OnceFunc(func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		ps.active = slices.DeleteFunc(ps.active, func(other *pause) bool { return other == p })
		close(p.released)
	})
}

// wait returns once no pause matches r, or with an error if r is cancelled first.
func (ps *pauses) wait(r *http.Request) error {
	for {
		ps.mu.Lock()
		active := slices.Clone(ps.active)
		ps.mu.Unlock()
		i := slices.IndexFunc(active, func(p *pause) bool { return p.match(r) })
		if i < 0 {
			return nil
		}
		select {
		case <-active[i].released:
		case <-r.Context().Done():
			return r.Context().Err()
		}
	}
}
