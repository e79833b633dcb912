package collector

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/operator/informers"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// componentName is the collector's name in the informer pool, in events and in managed fields.
const componentName = "garbage-collector"

// loadPollInterval is how often an observer checks whether a new monitor has finished its first
// list.
const loadPollInterval = 50 * time.Millisecond

// An observer keeps a graph filled with the objects of every resource that the filter allows. It
// starts and stops a monitor for each as the catalog of served resources changes.
//
// Lock order: syncMu, then mu.
type observer struct {
	pool     *informers.Pool
	ownsPool bool
	filter   resourceFilter
	metadata metadata.Interface // for the lists of the catalog's catch-up; not rate limited
	graph    *ownership.Graph
	listener listener

	deletions watchedDeletions
	draining  sync.Map // the set of each *monitor that has outlived its definition; see drain
	drains    sync.WaitGroup

	syncMu  sync.Mutex    // allows one syncMonitors at a time
	stopped chan struct{} // closed under syncMu

	mu       sync.RWMutex // guards the fields below, whose maps are replaced and never changed
	monitors map[schema.GroupKind]*monitor
	kinds    kindIndex
}

// A listener is the callbacks by which an observer reports changes. They are called on any
// goroutine, and must not block.
type listener struct {
	// changed is called for an object that is new to the graph, has gone or has another State.
	changed func(o metav1.Object, gone bool)
	// affected is called after that, with the objects that have to be looked at again.
	affected func(keys ...ownership.Key)
	// resourcesChanged is called when the catalog has changed, or a monitor has finished its first
	// list or has been drained.
	resourcesChanged func()
	// reserve announces that more objects may be affected, until the function that it returns is
	// called.
	reserve func() func(...ownership.Key)
}

// A monitor passes the informer events of one resource to the graph.
type monitor struct {
	resource  *catalog.Resource
	selection *informers.Selection // nil if the monitor could not be started
	startErr  error                // why selection is nil
	objects   atomic.Int64         // how many have been reported added and not yet deleted
}

// err returns why the monitor is not being kept up to date, or nil.
func (m *monitor) err() error {
	if m.selection == nil {
		return m.startErr
	}
	return m.selection.Err()
}

func (m *monitor) synced() bool { return m.selection != nil && m.selection.HasSynced() }

// loading is true until the monitor's first list has finished or failed.
func (m *monitor) loading() bool { return !m.synced() && m.err() == nil }

// run keeps the monitors in step with the catalog until ctx ends. It leaves the objects in the
// graph when it returns, which Survey relies on.
func (ob *observer) run(ctx context.Context) (err error) {
	if ob.ownsPool {
		// Stop the pool only after the monitors. They must not see it empty itself as it stops, or
		// the graph would lose its objects.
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

	// Wait for the catalog to be filled, or owners of every kind would seem not to be served.
	select {
	case <-ob.pool.Catalog().Started():
	case <-ctx.Done():
	}
	for ctx.Err() == nil {
		changed := ob.pool.Catalog().Changed()
		unsynced := slices.DeleteFunc(ob.syncMonitors(), (*monitor).synced)
		ob.listener.resourcesChanged()
		ob.awaitCatalogOrLoad(ctx, changed, unsynced)
	}
	return nil
}

// awaitCatalogOrLoad returns when the catalog changes, when one of the unsynced monitors finishes
// its first list, or when ctx ends.
func (ob *observer) awaitCatalogOrLoad(ctx context.Context, changed <-chan struct{}, unsynced []*monitor) {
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

// syncMonitors starts and stops monitors to match the catalog, and returns all that there now are.
// It also tries again to start those that could not be started.
func (ob *observer) syncMonitors() (all []*monitor) {
	ob.syncMu.Lock()
	defer ob.syncMu.Unlock()
	if wakeup.Happened(ob.stopped) {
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
		switch {
		case m.selection == nil:
		case ob.lostDefinition(m.resource, wanted):
			ob.drain(m)
		default:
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
		return isEvents(r) || !ob.filter.hasResource(r)
	})
}

func (ob *observer) startMonitor(r *catalog.Resource) *monitor {
	ob.graph.Track(r)
	selection, err := ob.pool.Select(informers.Want{
		User: componentName, Kind: r.GroupVersion().WithKind(r.Kind), Form: informers.Ownership, Terms: informers.Everything,
	})
	if err != nil {
		return &monitor{resource: r, startErr: err}
	}
	m := &monitor{resource: r, selection: selection}
	_, err = selection.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) {
			ob.set(r, object)
			m.objects.Add(1)
		},
		UpdateFunc: func(_, object any) { ob.set(r, object) },
		DeleteFunc: func(object any) {
			ob.remove(r, object)
			m.objects.Add(-1)
		},
	})
	if err != nil {
		selection.Stop()
		return &monitor{resource: r, startErr: err}
	}
	return m
}

func (ob *observer) set(r *catalog.Resource, object any) {
	o := object.(metav1.Object)
	affected, newState := ob.graph.Set(ownership.NewObject(r, o))
	if newState {
		ob.deletions.forget(o.GetUID())
		ob.listener.changed(o, false)
	}
	ob.listener.affected(affected...)
}

// remove handles a delete event. The event causes the object's dependents to be looked at. Whether
// their owner is really gone is decided by a read from the cluster, for as long as one is possible.
func (ob *observer) remove(r *catalog.Resource, object any) {
	if tombstone, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
		// This is no evidence: an informer also drops its objects when their kind stops being served.
		object = tombstone.Obj
	} else {
		ob.deletions.record(r, object.(metav1.Object))
	}
	o := object.(metav1.Object)
	affected := ob.graph.Remove(ownership.Key{Resource: r, UID: o.GetUID()})
	ob.listener.changed(o, true)
	ob.listener.affected(affected...)
}

func (ob *observer) stop() {
	defer ob.drains.Wait()
	ob.syncMu.Lock()
	defer ob.syncMu.Unlock()
	close(ob.stopped)
	for _, m := range ob.monitors {
		if m.selection != nil {
			m.selection.Stop()
		}
	}
}

// current returns the monitors and the index of kinds as of the last syncMonitors. Both are nil
// before the first. The caller must not modify them.
func (ob *observer) current() (map[schema.GroupKind]*monitor, kindIndex) {
	ob.mu.RLock()
	defer ob.mu.RUnlock()
	return ob.monitors, ob.kinds
}
