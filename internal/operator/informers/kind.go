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

// A kind holds the informers and selections of one version of one kind. One lock guards them all,
// so that an event reaches every selection at the same moment. The only code of a user that runs
// under that lock is an index function.
type kind struct {
	pool *Pool
	gvk  schema.GroupVersionKind

	// resource is nil while the kind is not served. It is set under mu.
	resource atomic.Pointer[resource]

	relocate      wakeup.Signal // wakes followDefinition
	checkRemovals wakeup.Signal // wakes settleRemovalsLoop

	mu           sync.RWMutex     // guards the fields below
	schema       *selector.Schema // the fields by which the kind can be filtered in memory
	selections   map[*Selection]struct{}
	sharedTerms  []*sharedTerm
	termCount    int                        // how many sharedTerms there have been
	removalCount int                        // the number of pending removals in all selections
	lastWrite    writeNumber                // the number of the latest write
	changed      chan struct{}              // closed at the next change; nil while nobody waits
	resyncing    map[time.Duration]struct{} // the periods for which a resync goroutine runs
	stops        []func()                   // one for each goroutine of the kind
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

// spawn runs f in a goroutine until the kind's last selection stops.
func (k *kind) spawn(f func(context.Context)) { k.stops = append(k.stops, k.pool.runner.spawn(f)) }

func (k *kind) stop() {
	for _, stop := range k.stops {
		stop()
	}
}

// wakeWaiters wakes the callers of await, and has the pending removals looked at again. The caller
// holds the lock.
func (k *kind) wakeWaiters() {
	if k.changed != nil {
		close(k.changed)
		k.changed = nil
	}
	if k.removalCount > 0 {
		k.checkRemovals.Raise()
	}
}

// await calls done now and after each change to the kind, until it returns true or an error. The
// lock is held during each call.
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

// resyncEvery starts a goroutine that resyncs the objects whose policy has this period, unless one
// is running already.
func (k *kind) resyncEvery(period time.Duration) {
	if _, ok := k.resyncing[period]; ok || period <= 0 {
		return
	}
	k.resyncing[period] = struct{}{}
	k.spawn(func(ctx context.Context) {
		// Vary the period by a tenth either way, so that kinds do not all resync together.
		for sleep(ctx, wait.Jitter(max(period, minResync)/10*9, 2.0/9)) {
			k.mu.RLock()
			for s := range k.selections {
				s.resync(period)
			}
			k.mu.RUnlock()
		}
	})
}

// sleep waits for d. It reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// retryDelay returns how long to wait before trying again. It starts short and grows with the age
// of the failure, since an RBAC grant or a CustomResourceDefinition often arrives a moment after
// the program that needs it.
func retryDelay(failingSince time.Time) time.Duration {
	const shortest, longest = 100 * time.Millisecond, 10 * time.Second
	return wait.Jitter(min(max(shortest, time.Since(failingSince)/2), longest), 0.2)
}
