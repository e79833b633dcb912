package informers

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// A kind holds the informers and selections of one version of one kind. One lock guards
// them all, so that an event reaches every selection at once. Index functions are the only
// users' code that runs under it.
type kind struct {
	pool *Pool
	gvk  schema.GroupVersionKind

	// resource is nil while the kind is not served. It is set under mu.
	resource atomic.Pointer[resource]

	relocate      wakeup.Signal // the resource or its fields may be other than is known
	checkRemovals wakeup.Signal // a departure may need confirming, or be decided

	mu           sync.RWMutex // guards the fields below
	schema       *selector.Schema
	selections   map[*Selection]struct{}
	sharedTerms  []*sharedTerm
	removalCount int           // in all selections
	lastWrite    writeNumber   // of the latest write
	changed      chan struct{} // closed at the next change; nil while nobody waits
	resyncing    map[time.Duration]struct{}
	stops        []func()
}

func newKind(pool *Pool, gvk schema.GroupVersionKind, r *resource) *kind {
	k := &kind{
		pool:          pool,
		gvk:           gvk,
		relocate:      wakeup.New(),
		checkRemovals: wakeup.New(),
		selections:    map[*Selection]struct{}{},
		resyncing:     map[time.Duration]struct{}{},
	}
	k.setResource(r)
	k.spawn(k.followDefinition)
	k.spawn(k.settleRemovalsLoop)
	return k
}

func (k *kind) spawn(f func(context.Context)) { k.stops = append(k.stops, k.pool.runner.spawn(f)) }

func (k *kind) stop() {
	for _, stop := range k.stops {
		stop()
	}
}

// announce wakes all that wait for a change.
func (k *kind) wakeWaiters() {
	if k.changed != nil {
		close(k.changed)
		k.changed = nil
	}
	if k.removalCount > 0 {
		k.checkRemovals.Raise()
	}
}

// await calls done, under the lock, at each change until it is true or fails.
func (k *kind) await(ctx context.Context, done func() (bool, error)) error {
	for {
		k.mu.Lock()
		ok, err := done()
		if ok || err != nil {
			k.mu.Unlock()
			return err
		}
		if k.changed == nil {
			k.changed = make(chan struct{})
		}
		changed := k.changed
		k.mu.Unlock()

		select {
		case <-changed:
		case <-k.pool.runner.ended:
			return ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// resyncEvery starts the resync of the objects whose policy has this period.
func (k *kind) resyncEvery(period time.Duration) {
	if _, ok := k.resyncing[period]; ok || period <= 0 {
		return
	}
	k.resyncing[period] = struct{}{}
	k.spawn(func(ctx context.Context) {
		// Within a tenth of the period, so that kinds do not resync together.
		for sleep(ctx, wait.Jitter(max(period, minResync)/10*9, 2.0/9)) {
			k.mu.RLock()
			for s := range k.selections {
				s.resync(period)
			}
			k.mu.RUnlock()
		}
	})
}

// sleep reports whether ctx lasted for all of d.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// retryDelay is short while a failure is young, since a grant or a definition often
// arrives a moment after the program that needs it.
func retryDelay(failingSince time.Time) time.Duration {
	const shortest, longest = 100 * time.Millisecond, 10 * time.Second
	return wait.Jitter(min(max(shortest, time.Since(failingSince)/2), longest), 0.2)
}
