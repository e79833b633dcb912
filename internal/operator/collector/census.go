package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

const (
	// catchUpTimeout is how long a census waits for one resource.
	catchUpTimeout = 10 * time.Second
	// catchUpWidth is how many resources it asks at a time. The list of a quiet one spends
	// about 100 ms waiting for etcd to report progress.
	catchUpWidth = 64
	// catalogLists is what the catalog lists to catch up: definitions and APIServices.
	catalogLists = 2
	// maxListed is how many causes a message names.
	maxListed = 3
)

// A BlindSpot is a resource in scope whose objects cannot all be seen.
type BlindSpot struct {
	// Resource is a name that Options.IgnoreResources takes, or "*" if it is not even
	// known which resources there are.
	Resource string
	Err      error

	clusterScoped bool
}

func (b BlindSpot) String() string {
	if b.Resource == "*" {
		return fmt.Sprintf("cannot tell which resources there are: %v", b.Err)
	}
	return fmt.Sprintf("cannot see all of %s: %v", b.Resource, b.Err)
}

func (m *monitor) blindSpot(err error) BlindSpot {
	return BlindSpot{m.resource.GroupResource().String(), err, !m.resource.Namespaced}
}

// A census is proof that the graph has everything that was written before the census
// began, except in its blind spots.
type census struct {
	monitors []*monitor
	blind    []BlindSpot
}

// takeCensus brings the catalog up to date, and then every monitor. It also returns
// how many resources it has listed.
func (ob *observer) takeCensus(ctx context.Context) (_ census, lists int) {
	for {
		lists += catalogLists
		if err := withTimeout(ctx, func(ctx context.Context) error { return ob.pool.Catalog().CatchUp(ctx, ob.metadata) }); err != nil {
			return census{blind: []BlindSpot{{Resource: "*", Err: err}}}, lists
		}
		// Gaps first: one that closes in between then has a monitor.
		c := census{blind: ob.gaps()}
		c.monitors = ob.follow()
		c.blind = append(c.blind, ob.gaps()...)

		errs := make([]error, len(c.monitors))
		var group errgroup.Group
		group.SetLimit(catchUpWidth)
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
				c.blind = append(c.blind, c.monitors[i].blindSpot(err))
			}
		}
		if ctx.Err() != nil {
			return census{blind: []BlindSpot{{Resource: "*", Err: ctx.Err()}}}, lists
		}
		if ob.stillHolds(c) {
			c.blind = sortBlindSpots(c.blind)
			return c, lists
		}
	}
}

func withTimeout(ctx context.Context, do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	return do(ctx)
}

// stillHolds is false once a resource is served differently, because its objects then
// leave the graph without having been deleted. Call it after reading the graph.
func (ob *observer) stillHolds(c census) bool {
	monitors, _ := ob.current()
	wanted := ob.wanted(ob.pool.Catalog().Served())
	return !slices.ContainsFunc(c.monitors, func(m *monitor) bool {
		return m.selection != nil && (monitors[ownership.KindOf(m.resource)] != m || !slices.Contains(wanted, m.resource))
	})
}

// knownBlindSpots returns those that can be told without asking the cluster.
func (ob *observer) knownBlindSpots() []BlindSpot {
	blind := ob.gaps()
	monitors, _ := ob.current()
	for _, m := range monitors {
		if err := m.err(); err != nil {
			blind = append(blind, m.blindSpot(err))
		}
	}
	return sortBlindSpots(blind)
}

func (ob *observer) gaps() (blind []BlindSpot) {
	for _, gap := range ob.pool.Catalog().Gaps() {
		if ob.scope.hasGap(gap) {
			blind = append(blind, BlindSpot{gap.String(), errors.New(gap.Reason), gap.ClusterScoped})
		}
	}
	return blind
}

func sortBlindSpots(blind []BlindSpot) []BlindSpot {
	slices.SortFunc(blind, func(a, b BlindSpot) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.String(), b.String()))
	})
	return slices.CompactFunc(blind, func(a, b BlindSpot) bool { return a.Resource == b.Resource })
}

// hiding returns the blind spots that may hide something that o has to wait for. What is
// in a namespace can own nothing outside it.
func hiding(blind []BlindSpot, o *ownership.Object) []BlindSpot {
	return slices.DeleteFunc(slices.Clone(blind), func(b BlindSpot) bool { return b.clusterScoped && o.Namespace != "" })
}

// summarize puts the first few of some causes on one line.
func summarize[T any](causes []T) string {
	var parts []string
	for _, cause := range causes[:min(len(causes), maxListed)] {
		parts = append(parts, fmt.Sprint(cause))
	}
	if len(causes) > maxListed {
		parts = append(parts, fmt.Sprintf("and %d more", len(causes)-maxListed))
	}
	return strings.Join(parts, "; ")
}
