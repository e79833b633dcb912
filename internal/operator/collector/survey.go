package collector

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

const (
	// surveyLoadTimeout is how long Survey waits for the first list of every resource.
	surveyLoadTimeout = 2 * time.Minute
	// surveyErrorTimeout is how long it retries a resource that fails, as one that has just been
	// defined may do at first.
	surveyErrorTimeout = 3 * time.Second
)

// A Survey is a snapshot of which objects own which, read from a cluster at about one moment. It is
// for the commands that only print: neither taking one nor using it writes to the cluster.
type Survey struct {
	Graph *ownership.Graph
	// Unreadable has the resources that could not be read, whose objects Graph may lack.
	Unreadable []UnreadableResource
	// Unmatched has the names in Options.Resources and Options.IgnoreResources that match no
	// resource.
	Unmatched []string

	collector *Collector
}

// Survey reads every resource that the options allow, once. Call it instead of Run.
func (c *Collector) Survey(ctx context.Context) (*Survey, error) {
	if c.used.Swap(true) {
		return nil, errUsed
	}
	defer close(c.stopped)
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		ended <- c.observer.run(ctx)
	}()
	caughtUp := c.catchUpWhenLoaded(ctx)
	interruption := ctx.Err()
	cancel()
	if err := cmp.Or(<-ended, interruption); err != nil {
		return nil, err
	}
	if caughtUp.monitors == nil && len(caughtUp.unreadable) > 0 {
		return nil, errors.New(summarize(caughtUp.unreadable))
	}

	s := &Survey{Graph: c.graph, Unreadable: caughtUp.unreadable, collector: c}
	for _, p := range c.observer.filter.unmatched(c.observer.pool.Catalog()) {
		s.Unmatched = append(s.Unmatched, p.String())
	}
	// Prepare the owner reader for a dry run. It must not wait for a monitor that was still
	// loading, since the monitors have stopped, and it should read each owner only once.
	c.observer.monitors, c.owners.neverExpire = nil, true
	return s, nil
}

// catchUpWhenLoaded repeats a catch-up until no resource is loading or failing, or the timeouts
// above have passed. It does not wait for a resource that is forbidden.
func (c *Collector) catchUpWhenLoaded(ctx context.Context) catchUp {
	for began := time.Now(); ; {
		caughtUp, _ := c.observer.catchUp(ctx)
		loading := slices.ContainsFunc(caughtUp.monitors, (*monitor).loading) && time.Since(began) < surveyLoadTimeout
		failing := slices.ContainsFunc(caughtUp.unreadable, func(u UnreadableResource) bool { return !apierrors.IsForbidden(u.Err) }) && time.Since(began) < surveyErrorTimeout
		if !loading && !failing || await(ctx, nil, time.After(time.Second/catchUpsPerSecond)) != nil {
			return caughtUp
		}
	}
}
