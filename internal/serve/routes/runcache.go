package routes

import (
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// For how long a run that nobody reads is kept, at least. That of a change is wanted only until
// all of its watchers have had their turn.
const stateLifetime, changeLifetime = 2 * time.Minute, time.Second

// A runCache keeps runs of objects compressed, each until one of its objects changes. It takes
// only memory that is to spare. It is safe for concurrent use.
type runCache struct {
	memory   *budget.Claim
	lifetime time.Duration

	mu       sync.Mutex // guards the fields below, and those of the runs that say so
	byPlace  map[wire.Place]*cachedRun
	taken    int64 // by all of those
	sweeping bool
}

type cachedRun struct {
	objects wire.Fingerprint

	compress sync.Once // sets the next two
	segment  segment
	err      error

	// runCache.mu guards these.
	taken int64 // from the budget; zero once the run has left the cache
	read  bool  // since the last sweep
}

func newRunCache(memory *budget.Budget, lifetime time.Duration) *runCache {
	c := &runCache{memory: memory.NewClaim(func() {}), lifetime: lifetime, byPlace: map[wire.Place]*cachedRun{}}
	c.memory.Caller = "the cache of compressed objects"
	return c
}

// get returns a run compressed, or false if there is no memory for that.
func (c *runCache) get(run wire.Run) (segment, bool) {
	cached := c.find(run)
	if cached == nil {
		return segment{}, false
	}
	cached.compress.Do(func() {
		cached.segment, cached.err = newSegment(run.Write)
		c.mu.Lock()
		defer c.mu.Unlock()
		if cached.taken > 0 {
			c.resize(cached, memoryOfRun(run, cap(cached.segment.blocks)))
		}
	})
	return cached.segment, cached.err == nil
}

func memoryOfRun(run wire.Run, compressed int) int64 {
	const overhead, perObject = 512, 8
	return int64(overhead + perObject*len(run.Objects) + compressed)
}

// find returns the entry of a run, which may be new, or nil.
func (c *runCache) find(run wire.Run) *cachedRun {
	place := run.Place()
	c.mu.Lock()
	defer c.mu.Unlock()
	cached := c.byPlace[place]
	if cached == nil || !cached.objects.Matches(run) {
		objects := run.Fingerprint()
		if !objects.Matches(run) { // it has objects that are not from a mirror, so no other answer has it
			return nil
		}
		c.remove(place)
		most := memoryOfRun(run, run.Size())
		if !c.memory.TakeSpare(most) {
			return nil
		}
		cached = &cachedRun{objects: objects, taken: most}
		c.byPlace[place], c.taken = cached, c.taken+most
	}
	if cached.read = true; !c.sweeping {
		c.sweeping = true
		time.AfterFunc(c.lifetime, c.sweep)
	}
	return cached
}

// size returns the memory that the cache has taken.
func (c *runCache) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.taken
}

// resize and remove require c.mu.
func (c *runCache) resize(cached *cachedRun, size int64) {
	c.memory.GiveSpare(cached.taken - size)
	c.taken, cached.taken = c.taken+size-cached.taken, size
}

func (c *runCache) remove(place wire.Place) {
	if cached := c.byPlace[place]; cached != nil {
		c.resize(cached, 0)
		delete(c.byPlace, place)
	}
}

// sweep removes the runs that nobody has read since the last time.
func (c *runCache) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for place, cached := range c.byPlace {
		if !cached.read {
			c.remove(place)
		}
		cached.read = false
	}
	if c.sweeping = len(c.byPlace) > 0; c.sweeping {
		time.AfterFunc(c.lifetime, c.sweep)
	}
}
