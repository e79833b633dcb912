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

// DefaultWorkers is the default for Options.Workers. It is kube-controller-manager's default too.
const DefaultWorkers = 20

// maintenanceInterval is how often maintain does its periodic work.
const maintenanceInterval = 5 * time.Second

// Options configure a Collector. Only Config is required.
type Options struct {
	Config *rest.Config
	// Pool is a pool of informers to share, which the caller runs. By default the collector makes
	// and runs its own.
	Pool *informers.Pool

	// Resources, if set, are the only resources to read and write. IgnoreResources are never read
	// or written. Both take names such as "secrets", "deployments.apps" or "*.example.com".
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
	catchUps *catchUpScheduler
	retries  *retryTracker
	recorder toolsrecord.EventRecorder // set by Run

	deleteNamespaces bool
	emptying         sync.Map // from the name of each namespace that is being emptied to its ownership.Key

	// writes counts the writes that were applied, or that were dropped because the object had
	// changed or gone. Either way an informer event follows, which may bring more work, so Settled
	// goes on for as long as this grows.
	writes atomic.Uint64
	// applied counts the writes that were applied, for Stats. The map itself never changes.
	applied map[ownership.Verb]*atomic.Uint64

	used             atomic.Bool   // Run or Survey has been called
	started, stopped chan struct{} // closed when Run begins, and when Run or Survey ends
}

// New validates the options and returns a Collector. Call either Run or Survey on it, once.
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
	// The collector reads every resource, so it would log a warning for each deprecated one.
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
		owners:           &ownerReader{observer: ob, client: client, reads: map[types.UID]map[referenceTarget]*ownerRead{}},
		queue:            q,
		catchUps:         newCatchUpScheduler(ob, q, newCatchUpLimiter(config)),
		retries:          newRetryTracker(q),
		deleteNamespaces: options.DeleteNamespaces,
		applied:          map[ownership.Verb]*atomic.Uint64{ownership.Delete: {}, ownership.Detach: {}, ownership.Unblock: {}, ownership.Release: {}},
		started:          make(chan struct{}),
		stopped:          make(chan struct{}),
	}
	ob.listener = listener{changed: c.objectChanged, affected: q.add, resourcesChanged: c.retryAll, reserve: q.reserve}
	return c, nil
}

func newObserver(config *rest.Config, options Options) (ob *observer, err error) {
	ob = &observer{pool: options.Pool, ownsPool: options.Pool == nil, graph: ownership.NewGraph(), stopped: make(chan struct{})}
	if ob.filter, err = newResourceFilter(options.Resources, options.IgnoreResources); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	// This config is for watches, which must not time out, and for the lists of a catch-up, which
	// catchUpLimiter limits.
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

// logRetry logs a failed list or watch only at a high verbosity. maintain reports each failing
// resource once, which is more useful than an error at every retry.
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
	c.recorder = events.NewRecorder(runtime.NewScheme(), corev1.EventSource{Component: componentName})

	var running sync.WaitGroup
	c.queue.start(func(key ownership.Key) { c.process(ctx, key) })
	running.Go(func() { c.catchUps.run(ctx) })
	running.Go(func() { c.maintain(ctx) })
	close(c.started)

	err := c.observer.run(ctx)
	cancel()
	running.Wait()
	c.queue.stop()
	for _, key := range c.retries.keys() {
		c.retries.clear(key)
	}
	return err
}

// objectChanged is called when an object is new to the graph, has gone or has changed its State.
// What was read about it as an owner, and any catch-up for its deletion, is then out of date.
func (c *Collector) objectChanged(o metav1.Object, gone bool) {
	c.owners.forget(o.GetUID())
	c.catchUps.forget(o.GetUID())
	if !gone {
		return
	}
	// If the object was in a namespace that is being emptied, that namespace may now be empty. If
	// it was such a namespace itself, the work on it is over.
	if namespace, ok := c.emptying.Load(o.GetNamespace()); ok {
		c.queue.add(namespace.(ownership.Key))
	} else if namespace, ok := c.emptying.Load(o.GetName()); ok && namespace.(ownership.Key).UID == o.GetUID() {
		c.emptying.CompareAndDelete(o.GetName(), namespace)
	}
}

// retryAll queues every object whose last attempt did not finish. It first drops the cached owner
// reads, so that the new attempts ask the cluster again.
func (c *Collector) retryAll() {
	c.owners.prune()
	c.retries.retryAll()
}

// maintain logs the names in Options that match no resource. Then, until ctx ends, it periodically
// prunes the caches and logs each resource that becomes unreadable, or readable again.
func (c *Collector) maintain(ctx context.Context) {
	select {
	case <-c.observer.pool.Catalog().Started():
	case <-ctx.Done():
		return
	}
	log := klog.FromContext(ctx)
	for _, p := range c.observer.filter.unmatched(c.observer.pool.Catalog()) {
		log.Error(nil, "No resource has this name yet", "name", p.String())
	}

	var before map[string]bool
	wait.UntilWithContext(ctx, func(context.Context) {
		c.owners.prune()
		c.catchUps.prune()
		c.observer.deletions.prune(c.graph)

		now := map[string]bool{}
		for _, u := range c.observer.knownUnreadable() {
			if now[u.Resource] = true; !before[u.Resource] {
				log.Error(u.Err, "Cannot watch a resource. Orphan and foreground deletions wait until it is fixed or ignored", "resource", u.Resource)
			}
		}
		for resource := range before {
			if !now[resource] {
				log.Info("A resource no longer holds up deletions", "resource", resource)
				c.retryAll()
			}
		}
		before = now
	}, maintenanceInterval)
}
