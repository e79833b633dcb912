package collector

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

const (
	// catchUpTimeout is how long a catch-up waits for one resource before it calls that resource
	// unreadable.
	catchUpTimeout = 10 * time.Second
	// catchUpConcurrency is how many resources catch up at a time. It is high because the list of a
	// resource that is seldom written spends about 100 ms idle, while kube-apiserver waits for etcd
	// to report progress.
	catchUpConcurrency = 64
	// catalogLists is how many lists the catalog makes to catch up: one of
	// CustomResourceDefinitions and one of APIServices.
	catalogLists = 2
)

// A catchUp is the result of waiting for every informer to catch up with the cluster. It shows that
// the graph has everything that was written before the wait began, except for the objects of the
// unreadable resources.
type catchUp struct {
	monitors   []*monitor
	unreadable []UnreadableResource
}

// catchUp waits until the catalog is up to date, so that every new resource has a monitor, and then
// until every monitor is. It starts over if the served resources change meanwhile. It also returns
// how many lists it made, for the rate limit.
func (ob *observer) catchUp(ctx context.Context) (_ catchUp, lists int) {
	for {
		lists += catalogLists
		if err := withTimeout(ctx, func(ctx context.Context) error { return ob.pool.Catalog().CatchUp(ctx, ob.metadata) }); err != nil {
			return catchUp{unreadable: []UnreadableResource{{Resource: "*", Err: err}}}, lists
		}
		// Read the gaps both before and after syncing the monitors. A resource that starts or stops
		// being served in between is then either among the gaps or has a monitor.
		c := catchUp{unreadable: ob.gaps()}
		c.monitors = ob.syncMonitors()
		c.unreadable = append(c.unreadable, ob.gaps()...)

		errs := make([]error, len(c.monitors))
		var group errgroup.Group
		group.SetLimit(catchUpConcurrency)
		for i, m := range c.monitors {
			if errs[i] = m.err(); errs[i] == nil {
				lists++
				group.Go(func() error {
					errs[i] = withTimeout(ctx, m.selection.CatchUp)
					return nil
				})
			}
		}
		_ = group.Wait() // the errors are in errs
		for i, err := range errs {
			if err != nil {
				c.unreadable = append(c.unreadable, c.monitors[i].unreadable(err))
			}
		}
		if ctx.Err() != nil {
			return catchUp{unreadable: []UnreadableResource{{Resource: "*", Err: ctx.Err()}}}, lists
		}
		if ob.isStillValid(c) {
			c.unreadable = sortUnreadable(c.unreadable)
			return c, lists
		}
	}
}

func withTimeout(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return do(ctx)
}

// isStillValid reports whether every resource that c covered is still watched by the same monitor.
// When a resource's definition changes, its monitor is replaced, and its objects leave the graph
// for a while without having been deleted.
//
// Call it after reading the graph, to learn whether what was read can be trusted.
func (ob *observer) isStillValid(c catchUp) bool {
	monitors, _ := ob.current()
	wanted := ob.wanted(ob.pool.Catalog().Served())
	return !slices.ContainsFunc(c.monitors, func(m *monitor) bool {
		return m.selection != nil && (monitors[ownership.KindOf(m.resource)] != m || !slices.Contains(wanted, m.resource))
	})
}
