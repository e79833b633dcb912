package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
)

// A cohort is a group of clients that each keep a cache through one fault. Afterwards each
// cache must equal the truth. Every fault gets a new cohort, because an informer that went
// through them all would soon back off for a minute at a time.
type cohort struct {
	truth     *truth
	witnesses []*follower // of the whole of each mirror
	caches    []func() cached
	stop      func()
}

// startCohort returns once every client is watching.
func (r *run) startCohort(t *testing.T, f fault) *cohort {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c := &cohort{truth: r.truth, stop: func() {
		cancel()
		running.Wait()
	}}
	t.Cleanup(c.stop)
	follow := func(name string, q request, home *replica) *follower {
		client := &follower{reader: r.reader(name), request: q, replicas: r.preferring(home)}
		c.caches = append(c.caches, client.cache)
		running.Go(func() { client.run(ctx) })
		return client
	}

	for _, m := range r.mirrors() {
		c.witnesses = append(c.witnesses, follow("the witness of "+m.String(), m.request(resume), m.replica))
	}
	for i, kind := range informerKinds {
		home, credential := pick(r.random, r.replicas()), r.cluster.callers[pick(r.random, callers)]
		informer := newInformer(t, kind, randomSelection(r.random, kind.resource), credential, r.preferring(home))
		c.caches = append(c.caches, informer.cache)
		running.Go(func() { informer.RunWithContext(ctx) })

		q := vary(r.random, all(kind.resource), resume)
		q.selection = mirroredSelection(r.random, q.resource, q.form)
		follow(fmt.Sprintf("follower %d", i), q, pick(r.random, r.replicas()))
	}
	if !f.forksHistory { // see mirroredSelection
		for _, home := range r.replicas() {
			follow("the follower of gadgets on the "+home.name+" gateway", vary(r.random, randomSelection(r.random, gadgets), resume), home)
		}
	}

	eventually(t, func() error {
		r.writers.burst(t, 1) // an event proves a mirror fresh sooner than a probe would
		for _, cache := range c.caches {
			if c := cache(); !c.synced {
				return fmt.Errorf("%s has not started", c.owner)
			}
		}
		for _, w := range c.witnesses {
			if _, heard := w.watching(); !heard {
				return fmt.Errorf("%s has had no event", w.name)
			}
		}
		return nil
	})
	return c
}

// mirroredSelection returns a random selection that the gateway answers from a mirror. It
// leaves out selectors on the spec of a custom resource in protobuf: that mirror holds only
// metadata, so such a watch is forwarded. A forwarded watch breaks when kube-apiserver dies,
// and would then resume across a restore of etcd, where nothing is promised.
func mirroredSelection(random *rand.Rand, r resource, f form) selection {
	for {
		if s := randomSelection(random, r); !r.custom || !f.protobuf || !strings.HasPrefix(s.fields.String(), "spec.") {
			return s
		}
	}
}

// witnessWatches returns the watches that the witnesses have open.
func (c *cohort) witnessWatches(t *testing.T) []*read {
	t.Helper()
	var watches []*read
	for _, w := range c.witnesses {
		open, _ := w.watching()
		if open == nil {
			t.Fatalf("%s lost its watch before the fault", w.name)
		}
		watches = append(watches, open)
	}
	return watches
}

// awaitConvergence returns once every cache equals the truth. The writers must be paused.
func (c *cohort) awaitConvergence(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		for _, cache := range c.caches {
			held := cache()
			if err := held.equals(c.truth.state(held.selection)); err != nil {
				return err
			}
		}
		return nil
	})
}

// awaitExpiry returns once every witness has been told 410.
func (c *cohort) awaitExpiry(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		for _, w := range c.witnesses {
			if w.expiries() == 0 {
				return fmt.Errorf("%s was not told 410", w.name)
			}
		}
		return nil
	})
}
