// Package gc collects garbage by owner references, for control planes that have no
// kube-controller-manager, such as envtest's.
//
// It does background, foreground and orphan deletion as Kubernetes does, and watches a new
// custom resource as soon as that is served. It takes an owner for gone only after a live
// read says so, and each delete names the version of the object that it was decided on.
//
// Before it lets an owner finish an orphan or foreground deletion, it makes sure that it has
// seen every dependent. While some resource cannot be read, such deletions therefore wait,
// and the log, an event on the owner and [Collector.Settled] say why.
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
	// IgnoreResources are never read, watched or written. Their objects are not collected,
	// orphaned or waited for, and whatever they own stays. Name them as in "secrets",
	// "deployments.apps" or "*.example.com".
	IgnoreResources []string

	// Resources, if set, ignores every resource that it does not name.
	Resources []string

	// DeleteNamespaces also empties and removes terminating namespaces. It needs every
	// resource, so it cannot be combined with the fields above.
	DeleteNamespaces bool
}

// A Collector is a garbage collector that has been started, or added to a manager.
type Collector struct {
	collector *collector.Collector
	stopping  context.Context
	stop      context.CancelFunc
	running   sync.Mutex // held for as long as it runs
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

// AddToManager has mgr collect garbage while it is the leader. If mgr's cache is that of
// package cache, a kind that mgr already watches in full is not watched a second time.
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
	if c.stopping.Err() != nil {
		cancel() // at once, since Stop may have returned
	}
	return c.collector.Run(ctx)
}

// Settled waits until the collector has done all that follows from the writes that
// preceded the call, to the end of every cascade. It does not wait for what others must do:
// an object that keeps somebody else's finalizer has settled, and so has an owner that it blocks.
//
// If for 10 seconds the collector cannot read a resource or make a write, Settled returns an
// error that says which and why. It does not return while garbage keeps being made.
func (c *Collector) Settled(ctx context.Context) error { return c.collector.Settled(ctx) }

// Stop ends the collector and waits until it has closed its watches. Call it before
// stopping envtest, whose kube-apiserver waits for those.
func (c *Collector) Stop() {
	c.stop()
	c.running.Lock()
	defer c.running.Unlock()
}
