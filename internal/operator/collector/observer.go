package collector

import (
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/informers"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// user is the collector's name in the pool, in events and in managed fields.
const user = "garbage-collector"

// loadPollInterval is how often an observer looks whether a new monitor has loaded.
const loadPollInterval = 50 * time.Millisecond

// An observer keeps a graph filled with the objects of every resource in scope.
type observer struct {
	pool     *informers.Pool
	ownsPool bool
	scope    scope
	metadata metadata.Interface // not rate limited
	graph    *ownership.Graph
	listener listener

	following sync.Mutex // allows one follow at a time, and guards stopped; taken before mu
	stopped   bool

	mu       sync.RWMutex // guards the fields below, whose maps are replaced and never changed
	monitors map[schema.GroupKind]*monitor
	kinds    kindIndex
}

// A listener hears from an observer, on any goroutine. It must not block.
type listener struct {
	// changed is called for an object that has arrived, gone or taken another State.
	changed func(o metav1.Object, gone bool)
	// affected is then called with the objects whose fate may have been altered.
	affected func(keys ...ownership.Key)
	// resourcesChanged is called when the catalog has changed, or a monitor has loaded.
	resourcesChanged func()
}

// A monitor feeds the graph with one resource.
type monitor struct {
	resource  *catalog.Resource
	selection *informers.Selection // nil if the pool refused
	refusal   error
}

// err says why the monitor is not current.
func (m *monitor) err() error {
	if m.selection == nil {
		return m.refusal
	}
	return m.selection.Err()
}

func (m *monitor) synced() bool { return m.selection != nil && m.selection.HasSynced() }

// loading is true until the first objects or the first error.
func (m *monitor) loading() bool { return !m.synced() && m.err() == nil }

// run follows the catalog until ctx ends, and leaves the graph as it then is.
func (ob *observer) run(ctx context.Context) (err error) {
	if ob.ownsPool {
		// The pool outlives the selections, which must not see it empty itself.
		poolCtx, stopPool := context.WithCancel(context.WithoutCancel(ctx))
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		ended := make(chan error, 1)
		go func() {
			defer cancel()
			ended <- ob.pool.Run(poolCtx)
		}()
		defer func() {
			stopPool()
			err = <-ended
		}()
	}
	defer ob.stop()

	// Until then a kind that the catalog lacks may well be served.
	select {
	case <-ob.pool.Catalog().Started():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		changed := ob.pool.Catalog().Changed()
		unsynced := slices.DeleteFunc(ob.follow(), (*monitor).synced)
		ob.listener.resourcesChanged()
		ob.awaitChange(ctx, changed, unsynced)
	}
	return nil
}

// awaitChange returns when the catalog changes, or one of the monitors has loaded.
func (ob *observer) awaitChange(ctx context.Context, changed <-chan struct{}, unsynced []*monitor) {
	for {
		var poll <-chan time.Time
		if len(unsynced) > 0 {
			poll = time.After(loadPollInterval)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
			return
		case <-poll:
			if slices.ContainsFunc(unsynced, (*monitor).synced) {
				return
			}
		}
	}
}

// follow starts and stops monitors to match the catalog, and returns them all.
func (ob *observer) follow() (all []*monitor) {
	ob.following.Lock()
	defer ob.following.Unlock()
	if ob.stopped {
		return nil
	}
	served := ob.pool.Catalog().Served()
	wanted := ob.wanted(served)

	monitors := map[schema.GroupKind]*monitor{}
	var affected []ownership.Key
	for kind, m := range ob.monitors {
		if m.selection != nil && slices.Contains(wanted, m.resource) {
			monitors[kind] = m
			continue
		}
		affected = append(affected, ob.graph.Untrack(m.resource)...)
		if m.selection != nil {
			m.selection.Stop()
		}
	}
	for _, r := range wanted {
		kind := ownership.KindOf(r)
		if monitors[kind] == nil {
			monitors[kind] = ob.startMonitor(r)
		}
		all = append(all, monitors[kind])
	}

	ob.mu.Lock()
	ob.monitors, ob.kinds = monitors, newKindIndex(served)
	ob.mu.Unlock()
	ob.listener.affected(affected...)
	return all
}

// wanted returns the resources to monitor.
func (ob *observer) wanted(served []*catalog.Resource) []*catalog.Resource {
	return slices.DeleteFunc(preferred(served, "delete", "list", "watch"), func(r *catalog.Resource) bool {
		return isEvents(r) || !ob.scope.hasResource(r)
	})
}

func (ob *observer) startMonitor(r *catalog.Resource) *monitor {
	ob.graph.Track(r)
	selection, err := ob.pool.Select(informers.Want{
		User: user, Kind: r.GroupVersion().WithKind(r.Kind), Form: informers.Ownership, Terms: informers.Everything,
	})
	if err != nil {
		return &monitor{resource: r, refusal: err}
	}
	_, err = selection.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { ob.set(r, object) },
		UpdateFunc: func(_, object any) { ob.set(r, object) },
		DeleteFunc: func(object any) { ob.remove(r, object) },
	})
	if err != nil {
		selection.Stop()
		return &monitor{resource: r, refusal: err}
	}
	return &monitor{resource: r, selection: selection}
}

func (ob *observer) set(r *catalog.Resource, object any) {
	o := object.(metav1.Object)
	affected, newState := ob.graph.Set(ownership.NewObject(r, o))
	if newState {
		ob.listener.changed(o, false)
	}
	ob.listener.affected(affected...)
}

// remove takes the event only as a reason to look at the dependents. Whether their owner
// is gone is for a live read to say.
func (ob *observer) remove(r *catalog.Resource, object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	o := object.(metav1.Object)
	affected := ob.graph.Remove(ownership.Key{Resource: r, UID: o.GetUID()})
	ob.listener.changed(o, true)
	ob.listener.affected(affected...)
}

func (ob *observer) stop() {
	ob.following.Lock()
	defer ob.following.Unlock()
	ob.stopped = true
	for _, m := range ob.monitors {
		if m.selection != nil {
			m.selection.Stop()
		}
	}
}

// current returns what the last follow left.
func (ob *observer) current() (map[schema.GroupKind]*monitor, kindIndex) {
	ob.mu.RLock()
	defer ob.mu.RUnlock()
	return ob.monitors, ob.kinds
}
