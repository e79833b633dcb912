// Package collector is a garbage collector for owner references.
//
// An observer fills an ownership.Graph from shared informers, and each change queues the
// objects that it may affect. An attempt looks only at the present state of one object,
// and makes at most one write. The collector keeps nothing that a restart would lose.
//
// Three things keep it from deleting wrongly. An owner is gone only when a live read says
// so (ownerReader). A write names the version of the object that it was decided on
// (client.apply). And a finalizer is released only after a census has shown that the
// graph has every dependent (rounds).
package collector

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	toolsrecord "k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/operator/informers"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// DefaultWorkers is as many as kube-controller-manager has.
const DefaultWorkers = 20

// upkeepInterval is how often a collector drops what it no longer needs, and reports new blind spots.
const upkeepInterval = 5 * time.Second

// Options configure a Collector. Only Config is required.
type Options struct {
	Config *rest.Config
	// Pool is a pool that somebody else runs. The default is one of the collector's own.
	Pool *informers.Pool

	// Resources, if set, are the only ones to touch, and IgnoreResources are never touched.
	Resources, IgnoreResources []string
	// DeleteNamespaces empties and finalizes terminating namespaces.
	DeleteNamespaces bool
	// Workers is how many objects of one resource are dealt with at a time.
	Workers int
}

// A Collector deletes the objects whose owners are gone.
type Collector struct {
	observer *observer
	graph    *ownership.Graph
	client   *client
	owners   *ownerReader
	queue    *queue
	rounds   *rounds
	setbacks *setbacks
	recorder toolsrecord.EventRecorder // set by Run

	deleteNamespaces bool
	emptying         sync.Map // the Key of each namespace that is being emptied, by name

	// progress counts the writes that have returned, applied or overtaken. An event follows each.
	progress atomic.Uint64
	applied  map[ownership.Verb]*atomic.Uint64

	used             atomic.Bool
	started, stopped chan struct{}
}

// New returns a Collector, on which either Run or Survey may be called, once.
func New(options Options) (*Collector, error) {
	switch {
	case options.Config == nil:
		return nil, errors.New("the garbage collector needs a rest.Config")
	case options.Workers < 0:
		return nil, errors.New("the number of workers must not be negative")
	case options.DeleteNamespaces && len(options.Resources)+len(options.IgnoreResources) > 0:
		return nil, errors.New("namespaces cannot be deleted while resources are left out, whose objects would show up in the next namespace of that name")
	}
	config := rest.CopyConfig(options.Config)
	// It reads every resource, so it would be told of each that is deprecated.
	config.WarningHandler, config.WarningHandlerWithContext = nil, rest.NoWarnings{}
	ob, err := newObserver(config, options)
	if err != nil {
		return nil, err
	}
	client, err := newClient(config)
	if err != nil {
		return nil, err
	}

	q := newQueue(cmp.Or(options.Workers, DefaultWorkers))
	c := &Collector{
		observer:         ob,
		graph:            ob.graph,
		client:           client,
		owners:           &ownerReader{observer: ob, client: client, readings: map[types.UID]map[claim]*reading{}},
		queue:            q,
		rounds:           newRounds(ob, q, newPace(config)),
		setbacks:         newSetbacks(q),
		deleteNamespaces: options.DeleteNamespaces,
		applied:          map[ownership.Verb]*atomic.Uint64{ownership.Delete: {}, ownership.Detach: {}, ownership.Unblock: {}, ownership.Release: {}},
		started:          make(chan struct{}),
		stopped:          make(chan struct{}),
	}
	ob.listener = listener{changed: c.objectChanged, affected: q.add, resourcesChanged: c.retryAll}
	return c, nil
}

func newObserver(config *rest.Config, options Options) (ob *observer, err error) {
	ob = &observer{pool: options.Pool, ownsPool: options.Pool == nil, graph: ownership.NewGraph()}
	if ob.scope, err = newScope(options.Resources, options.IgnoreResources); err != nil {
		return nil, err
	}
	// Watches must not time out, and censuses have a pace of their own.
	config = rest.CopyConfig(config)
	config.Timeout, config.QPS, config.RateLimiter = 0, -1, nil
	config.DisableCompression = true // or each watch would keep a decompressor of 40 KiB
	if ob.metadata, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	if ob.ownsPool {
		ob.pool, err = informers.New(informers.Options{Config: config, OnWatchError: logRetry})
	}
	return ob, err
}

// logRetry is quiet, since keepUp reports a resource that fails once and not at each retry.
func logRetry(ctx context.Context, _ *toolscache.Reflector, err error) {
	klog.FromContext(ctx).V(2).Info("A list or watch has failed", "err", err)
}

var errUsed = errors.New("a garbage collector runs only once")

// Run collects garbage until ctx ends.
func (c *Collector) Run(ctx context.Context) error {
	if c.used.Swap(true) {
		return errUsed
	}
	defer close(c.stopped)
	ctx, cancel := context.WithCancel(ctx)

	events := toolsrecord.NewBroadcaster(toolsrecord.WithContext(ctx))
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: c.client.core.Events("")})
	c.recorder = events.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: user})

	var running sync.WaitGroup
	c.queue.start(func(key ownership.Key) { c.process(ctx, key) })
	running.Go(func() { c.rounds.run(ctx) })
	running.Go(func() { c.keepUp(ctx) })
	close(c.started)

	err := c.observer.run(ctx)
	cancel()
	running.Wait()
	c.queue.stop()
	for _, key := range c.setbacks.keys() {
		c.setbacks.clear(key)
	}
	return err
}

func (c *Collector) objectChanged(o metav1.Object, gone bool) {
	c.owners.forget(o.GetUID())
	c.rounds.forget(o.GetUID())
	if !gone {
		return
	}
	if namespace, ok := c.emptying.Load(o.GetNamespace()); ok {
		c.queue.add(namespace.(ownership.Key))
	} else if namespace, ok := c.emptying.Load(o.GetName()); ok && namespace.(ownership.Key).UID == o.GetUID() {
		c.emptying.CompareAndDelete(o.GetName(), namespace)
	}
}

// retryAll looks again, with new readings, at every object that met a setback.
func (c *Collector) retryAll() {
	c.owners.prune()
	c.setbacks.retryAll()
}

func (c *Collector) keepUp(ctx context.Context) {
	select {
	case <-c.observer.pool.Catalog().Started():
	case <-ctx.Done():
		return
	}
	log := klog.FromContext(ctx)
	for _, p := range c.observer.scope.unmatched(c.observer.pool.Catalog()) {
		log.Error(nil, "No resource has this name yet", "name", p.String())
	}

	var before map[string]bool
	wait.UntilWithContext(ctx, func(context.Context) {
		c.owners.prune()
		c.rounds.prune()

		now := map[string]bool{}
		for _, blind := range c.observer.knownBlindSpots() {
			if now[blind.Resource] = true; !before[blind.Resource] {
				log.Error(blind.Err, "Cannot watch a resource. Orphan and foreground deletions wait until it is mended or ignored", "resource", blind.Resource)
			}
		}
		for resource := range before {
			if !now[resource] {
				log.Info("A resource no longer holds up deletions", "resource", resource)
				c.retryAll()
			}
		}
		before = now
	}, upkeepInterval)
}

// Stats is a Collector's work so far, and its present state.
type Stats struct {
	Resources, BlindSpots int
	Objects, Queued       int
	Setbacks              map[Cause]int
	Applied               map[ownership.Verb]uint64
}

// Stats makes no request.
func (c *Collector) Stats() Stats {
	monitors, _ := c.observer.current()
	stats := Stats{
		Resources: len(monitors), Objects: c.graph.Len(), Queued: c.queue.len(),
		Setbacks: map[Cause]int{}, Applied: map[ownership.Verb]uint64{},
	}
	if monitors != nil {
		stats.BlindSpots = len(c.observer.knownBlindSpots())
	}
	for _, err := range c.setbacks.errors() {
		stats.Setbacks[causeOf(err)]++
	}
	for verb, n := range c.applied {
		stats.Applied[verb] = n.Load()
	}
	return stats
}
