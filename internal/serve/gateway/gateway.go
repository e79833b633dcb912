// Package gateway puts the parts of kubefan serve together, and starts and stops
// them in order.
package gateway

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// A Gateway is a running kubefan serve.
type Gateway struct {
	options     Options
	reads       *reads.Delegator
	host        *host.Host
	installed   installed
	nodeViewURL string
	projector   *view.Projector
	started     chan struct{}
	createdAt   time.Time
}

// New checks the options and the cluster, and binds the port. Its error is one
// line for the person who gave the options. The gateway must then be Run.
func New(ctx context.Context, options Options) (g *Gateway, err error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	options.Memory = budget.New(options.MemoryLimit, "--memory-limit")
	g = &Gateway{options: options, started: make(chan struct{}), createdAt: time.Now()}
	if g.installed, err = newInstalled(options.Install, &options.Options); err != nil {
		return nil, err
	}
	if g.host, err = host.New(options.Options); err != nil {
		return nil, err
	}

	client, err := upstream.NewSpreadClient(options.Upstream)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	defer func() {
		if err != nil {
			client.Close()
		}
	}()
	if g.reads, err = g.newReads(ctx, client); err != nil {
		return nil, err
	}
	if err := g.installed.start(ctx); err != nil {
		return nil, err
	}
	g.projector = view.NewProjector(g.reads.Pool, g.reads.Catalog, g.reads.Access)
	g.host.CountStored(func() int64 { return g.reads.Pool.Memory() + g.projector.Memory() })
	g.reads.Access.UseGraph(g.projector)
	views := view.Views{
		Nodes:      &view.NodeViews{Access: g.reads.Access, Catalog: g.reads.Catalog, Objects: g.projector},
		Namespaces: &view.NamespaceViews{Access: g.reads.Access, Catalog: g.reads.Catalog, Pool: g.reads.Pool, ReauthorizeAfter: g.host.AccessOptions().ReauthorizeAfter},
	}
	api := g.api(views)
	err = g.host.Bind(ctx, routes.Chain(api, g.installed.routes, routes.Views(views.Named)))
	if port := options.NodeViewPort; err == nil && port != nil {
		g.nodeViewURL, err = g.host.AddPort(ctx, *port, "--node-view-port", routes.Chain(api, routes.InView(views.Nodes.ForPort())))
	}
	if err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Gateway) newReads(ctx context.Context, client *upstream.Client) (*reads.Delegator, error) {
	options := &g.options
	err := reach(ctx, client)
	if err != nil {
		return nil, err
	}
	s := &reads.Delegator{Upstream: client, Patience: options.ForwardAfter}
	if s.Catalog, err = catalog.New(client.Config()); err != nil {
		return nil, err
	}
	warm, cached, err := resolveWarm(ctx, client, options)
	if err != nil {
		return nil, err
	}
	s.CachedGets = cached
	s.Pool = feed.NewPool(client, s.Catalog, feed.PoolOptions{
		Warm:              warm,
		IdleTimeout:       options.IdleTimeout,
		SelfCheckInterval: options.SelfCheckInterval,
		ComparisonBudget:  options.ComparisonBudget,
		MemoryLimit:       options.MemoryLimit,
	})
	checking := g.host.AccessOptions()
	checking.Presence, checking.Patience = s.Pool.Presence, options.ForwardAfter
	s.UnleasedTimeout = checking.ReauthorizeAfter
	if s.Access, err = access.New(ctx, client, checking); err != nil {
		return nil, err
	}
	reportMissingPermissions(ctx, client, warm)
	return s, nil
}

// Run serves until ctx ends, and then shuts down gracefully.
func (g *Gateway) Run(ctx context.Context) error {
	defer g.reads.Upstream.Close()
	return g.host.Run(ctx, g.runParts)
}

func (g *Gateway) runParts(ctx context.Context, running *sync.WaitGroup) {
	accessStarted, poolStarted := make(chan struct{}), make(chan struct{})
	running.Go(func() { g.installed.run(ctx) })
	running.Go(func() { g.reads.Catalog.Run(ctx) })
	running.Go(func() { g.projector.Run(ctx) })
	running.Go(func() { g.host.Server().Meter().Run(ctx) })
	running.Go(func() { g.keepGraphForNodes(ctx) })
	running.Go(func() { g.reads.Access.Run(ctx, func() { close(accessStarted) }) })
	running.Go(func() { g.reads.Pool.Run(ctx, func() { close(poolStarted) }) })
	running.Go(func() {
		for _, started := range []<-chan struct{}{g.reads.Catalog.Started(), accessStarted, poolStarted} {
			select {
			case <-started:
			case <-ctx.Done():
				return
			}
		}
		close(g.started)
	})
}

// keepGraphForNodes keeps the graph while nodes may hold leases that rest on it, and
// has it built again soon after a refill.
func (g *Gateway) keepGraphForNodes(ctx context.Context) {
	var neededUntil time.Time
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-g.reads.Access.NodeGrants():
			neededUntil = time.Now().Add(cmp.Or(g.options.ReauthorizeAfter, host.DefaultReauthorizeAfter))
		case <-ticks:
		}
		if time.Now().Before(neededUntil) {
			g.projector.KeepGraph(ctx)
		}
	}
}

// URL returns where the gateway can be reached from this machine.
func (g *Gateway) URL() string { return g.host.URL() }

// NodeViewURL returns the same for --node-view-port, or "" if there is none.
func (g *Gateway) NodeViewURL() string { return g.nodeViewURL }

// CAFile returns the file that verifies the gateway's own certificate, or "" if
// it was given one.
func (g *Gateway) CAFile() string { return g.host.CAFile() }

// Stats compare the watches that the gateway serves with those it has open
// upstream to do so.
type Stats struct{ WatchesServed, WatchesUpstream int }

// Stats returns the current figures.
func (g *Gateway) Stats() Stats {
	return Stats{WatchesServed: g.host.Server().Stats().Watches, WatchesUpstream: g.reads.Upstream.Watches()}
}
