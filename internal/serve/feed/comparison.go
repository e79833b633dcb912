package feed

import (
	"context"
	"errors"
	"net/url"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A comparison is one consistent list of the names and resourceVersions in a scope, and the wait
// for the mirror to have the same. A barrier is a comparison of an empty scope, which is made
// only to learn the cluster's revision.
type comparison struct {
	scope scope
	sent  time.Time // rv includes every write that had finished by then
	rv    uint64

	matched chan struct{} // closed once at or err is set
	at      uint64        // the revision of the mirror that was equal to the list, or beyond it
	err     error
}

// compare lists a scope, and starts the wait for the mirror to match. If a barrier is given, the
// list is only as fresh as that: a second consistent read would wait for the upstream's timer.
func (f *Feed) compare(s scope, barrier *comparison) (*comparison, error) {
	client := f.pool.client
	if err := client.Away(); err != nil {
		return nil, err
	}
	c, had, query := &comparison{scope: s, sent: time.Now(), matched: make(chan struct{})}, max(f.Mirror.RV(), f.recent.highestRV()), url.Values{}
	if barrier != nil {
		c.sent, had, query = barrier.sent, 0, atRevision(barrier.rv, metav1.ResourceVersionMatchNotOlderThan)
	}
	if s == f.barrierScope() {
		f.pool.counters.barriers.Add(1)
	} else {
		f.pool.counters.comparisons.Add(1)
	}

	listed, err := f.listVersions(s, query, upstream.RequestTimeout, &f.rounds.progress)
	if client.Observe(err); err != nil {
		return nil, err
	}
	if c.rv = listed.rv; c.rv < had {
		return nil, f.diverged("the upstream's revision has gone back, as after a restore of etcd")
	}
	f.pool.counters.compared.Add(int64(len(listed.byKey)))
	f.recent.add(c, f.Mirror.RV())
	go func() {
		defer close(c.matched)
		c.at, c.err = f.awaitMatch(c, listed.byKey)
	}()
	return c, nil
}

// awaitMatch returns a revision at which the mirror has what was listed, or else has reached the
// list's. Where the mirror differs, the events that it lacks are on their way.
func (f *Feed) awaitMatch(c *comparison, listed wire.Versions) (uint64, error) {
	ctx, cancel := context.WithTimeout(f.ctx, proofTimeout)
	defer cancel()
	for {
		if rv := f.Mirror.RV(); rv >= c.rv {
			f.noteProof()
			return rv, nil
		}
		objects, rv, err := f.held(c.scope, mirror.Latest)
		if err != nil || rv >= c.rv || listed.Equal(objects) {
			return rv, err
		}
		if last := f.lag.Load(); last == nil || last.rv < rv {
			f.lag.CompareAndSwap(last, &lag{rv, time.Now()})
		}
		if err := f.Mirror.WaitFor(ctx, rv+1); errors.Is(err, mirror.ErrClosed) || f.ctx.Err() != nil {
			return 0, mirror.ErrClosed
		} else if err != nil {
			return 0, ErrUnproven
		}
	}
}

// A lag says since when the mirror has been known to lack the changes after a revision.
type lag struct {
	rv    uint64
	since time.Time
}

// stuckFor returns for how long the mirror has lacked a change and taken none.
func (f *Feed) stuckFor() time.Duration {
	if last := f.lag.Load(); last != nil && last.rv == f.Mirror.RV() {
		return time.Since(last.since)
	}
	return 0
}

// maxRecent is a few seconds of comparisons, however many readers there are.
const maxRecent = 256

// recentComparisons let one comparison serve the later pages of a list, and readers who come to
// ask long after they arrived. The zero value works.
type recentComparisons struct {
	mu sync.Mutex // guards the fields below
	// ahead are those whose revision the mirror had not reached when one was last added, oldest first.
	ahead []*comparison
	// reached is when the latest of the others was sent.
	reached time.Time
	highest uint64 // of the revisions of all that were ever added
}

func (r *recentComparisons) highestRV() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.highest
}

func (r *recentComparisons) add(c *comparison, mirrorRV uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.highest = max(r.highest, c.rv)
	r.ahead = slices.DeleteFunc(append(r.ahead, c), func(c *comparison) bool {
		if c.rv <= mirrorRV && c.sent.After(r.reached) {
			r.reached = c.sent
		}
		return c.rv <= mirrorRV
	})
	r.ahead = slices.Delete(r.ahead, 0, max(len(r.ahead)-maxRecent, 0))
}

// find returns the oldest of those ahead that is suitable and has not failed, or nil.
func (r *recentComparisons) find(suitable func(*comparison) bool) *comparison {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.ahead {
		if suitable(c) && (!wakeup.Happened(c.matched) || c.err == nil) {
			return c
		}
	}
	return nil
}

// showFresh reports whether a mirror at rv is known to have every write that had finished at t.
func (r *recentComparisons) showFresh(t time.Time, rv uint64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reached.After(t) || slices.ContainsFunc(r.ahead, func(c *comparison) bool { return c.sent.After(t) && c.rv <= rv })
}

func (r *recentComparisons) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ahead = nil
}
