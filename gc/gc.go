// Package gc collects garbage by owner references, for control planes that have no
// kube-controller-manager, such as envtest's.
//
// It does background, foreground and orphan deletion as Kubernetes does, and watches a new custom
// resource as soon as that is served. It treats an owner as gone only after a read from the cluster
// says so. Each write applies only to the version of the object that it was decided on, so an
// object that has been adopted in the meantime is left alone.
//
// It does not promise that every deletion finishes. Before it lets an owner finish an orphan or
// foreground deletion, it makes sure that it has seen every dependent. While some resource cannot
// be read, such deletions therefore wait, and the log, an event on the owner and
// [Collector.Settled] say why.
//
// The main hazard is in ignoring resources. An orphan deletion leaves the owner references of
// ignored objects in place, so a collector that does not ignore them would later delete them.
package gc

import (
	"context"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubefan/kubefan/internal/operator/collector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// Options configure a Collector. The zero value collects every resource.
type Options struct {
	// IgnoreResources are never read, watched or written. Their objects are not collected, orphaned
	// or waited for, and whatever they own stays. Name them as in "secrets", "deployments.apps" or
	// "*.example.com".
	IgnoreResources []string

	// Resources, if set, makes the collector ignore every resource that is not named here.
	Resources []string

	// DeleteNamespaces also empties and removes terminating namespaces. It needs every
	// resource, so it cannot be combined with the fields above.
	DeleteNamespaces bool
}

// A Collector is a garbage collector that has been started, or added to a manager.
type Collector struct {
	collector *collector.Collector
	stopping  context.Context // ends when Stop is called
	stop      context.CancelFunc
	running   sync.Mutex // held while the collector runs, so that Stop can wait for it
}

// Start collects garbage in the background, until ctx ends or Stop is called. It logs to
// the logger of ctx, and keeps to the rate limit of config, by default 50 requests a second.
func Start(ctx context.Context, config *rest.Config, options Options) (*Collector, error) {
	c, err := newCollector(config, nil, options)
	if err != nil {
		return nil, err
	}
	go func() {
		if err := c.run(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "The garbage collector has failed")
		}
	}()
	return c, nil
}

// AddToManager adds a collector to mgr, which runs it while it is the leader. If mgr's cache comes
// from package cache, the collector shares the informers that watch a whole kind, and does not
// watch those kinds a second time.
func AddToManager(mgr manager.Manager, options Options) (*Collector, error) {
	var pool *informers.Pool
	if provider, ok := mgr.GetCache().(informers.Provider); ok {
		pool = provider.InformerPool()
	}
	c, err := newCollector(mgr.GetConfig(), pool, options)
	if err != nil {
		return nil, err
	}
	err = mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		return c.run(klog.NewContext(ctx, mgr.GetLogger().WithName("garbage-collector")))
	}))
	if err != nil {
		return nil, err
	}
	return c, nil
}

func newCollector(config *rest.Config, pool *informers.Pool, options Options) (*Collector, error) {
	inner, err := collector.New(collector.Options{
		Config: config, Pool: pool,
		Resources: options.Resources, IgnoreResources: options.IgnoreResources, DeleteNamespaces: options.DeleteNamespaces,
	})
	if err != nil {
		return nil, err
	}
	c := &Collector{collector: inner}
	c.stopping, c.stop = context.WithCancel(context.Background())
	return c, nil
}

func (c *Collector) run(ctx context.Context) error {
	c.running.Lock()
	defer c.running.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.stopping, cancel)()
	// AfterFunc calls cancel on another goroutine. If Stop has already returned, that is too late
	// to keep the collector from making requests.
	if c.stopping.Err() != nil {
		cancel()
	}
	return c.collector.Run(ctx)
}

// Settled waits until the collector has done all that follows from the writes made before the call,
// to the end of every cascade. It does not wait for other controllers: an object that is kept only
// by somebody else's finalizer counts as settled, and so does an owner that it blocks.
//
// If for 10 seconds the collector cannot read a resource or make a write, Settled returns an error
// that says which and why. It does not return while other goroutines keep making garbage.
func (c *Collector) Settled(ctx context.Context) error { return c.collector.Settled(ctx) }

// Stop ends the collector and waits until it has closed its watches. Call it before stopping
// envtest, whose kube-apiserver does not exit while watches are open.
func (c *Collector) Stop() {
	c.stop()
	c.running.Lock()
	defer c.running.Unlock()
}
