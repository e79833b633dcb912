package robustness

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// A follower keeps a cache as an informer does: it lists, watches, resumes, and lists
// again only when it is told 410. Unlike an informer it never backs off or hangs up,
// and its reads are in the history.
type follower struct {
	reader
	request  request
	replicas []*replica // it uses the first that is up

	mu      sync.Mutex        // guards the fields below
	objects map[string]object // nil before the first list
	rv      uint64
	open    *read // of which others may use only the request and the replica, until it ends
	heard   bool  // whether the open watch has had an event
	expired int   // how often it was told 410
}

func (f *follower) run(ctx context.Context) {
	f.onOpen = func(r *read) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.open = r
	}
	f.onEvent = f.apply

	for q := f.request; ctx.Err() == nil; {
		if q.mode, q.rv = resume, f.position(); q.rv == 0 {
			q.mode = consistentList
		}
		r := f.send(ctx, firstUp(f.replicas), q)
		f.conclude(r)
		if !r.accepted || r.mode.watch {
			sleep(ctx, 100*time.Millisecond)
		}
	}
}

func firstUp(replicas []*replica) *replica {
	return replicas[max(0, slices.IndexFunc(replicas, (*replica).up))]
}

func (f *follower) apply(e event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rv, f.heard = e.rv, true
	switch e.kind {
	case watch.Added, watch.Modified:
		f.objects[e.key] = e.object
	case watch.Deleted:
		delete(f.objects, e.key)
	}
}

func (f *follower) conclude(r *read) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.open, f.heard = nil, false
	switch {
	case r.code == http.StatusGone:
		f.rv = 0
		f.expired++
	case r.accepted && !r.mode.watch:
		f.objects, f.rv = map[string]object{}, r.page.rv
		for _, o := range r.page.objects {
			f.objects[o.key] = o
		}
	}
}

func (f *follower) position() uint64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.rv
}

func (f *follower) expiries() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.expired
}

// watching returns the open watch, or nil, and whether that has had an event.
func (f *follower) watching() (open *read, heard bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.open, f.heard
}

func (f *follower) cache() cached {
	f.mu.Lock()
	defer f.mu.Unlock()
	return cached{f.name, f.request.selection, f.open != nil, slices.Collect(maps.Values(f.objects))}
}

// cached is what an informer or a follower holds at some moment.
type cached struct {
	owner     string
	selection selection
	synced    bool
	objects   []object
}

// equals validates the cache against the state that it should have come to.
func (c cached) equals(state []object) error {
	if !c.synced {
		return fmt.Errorf("%s is not in sync", c.owner)
	}
	if err := differences(slices.SortedFunc(slices.Values(c.objects), byKey), state); err != nil {
		return fmt.Errorf("%s has not converged: %w", c.owner, err)
	}
	return nil
}
