package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"
)

const (
	// patience is how long Settled lets something stand in its way.
	patience = 10 * time.Second
	// obstaclePause is how long it waits before it looks whether that has passed.
	obstaclePause = 100 * time.Millisecond
)

var errStopped = errors.New("the garbage collector has stopped")

// Settled returns nil once the collector has done all that follows from the writes that
// preceded the call. It gives up on obstacles that last for patience, and names them.
func (c *Collector) Settled(ctx context.Context) error {
	if err := await(ctx, c.stopped, c.started); err != nil {
		return fmt.Errorf("the garbage collector is not running: %w", err)
	}
	defer c.rounds.pace.hurry()()
	var obstacles []string
	var blockedSince time.Time
	for {
		before := c.progress.Load()
		r := c.rounds.request()
		err := await(ctx, c.stopped, r.done)
		if err == nil {
			c.retryAll()
			err = await(ctx, c.stopped, c.queue.idle())
		}
		if err != nil {
			return unsettled(err, obstacles)
		}

		obstacles = c.obstacles(r.census)
		switch {
		case c.progress.Load() != before:
			blockedSince = time.Time{} // the next census sees what those writes led to
			continue
		case len(obstacles) == 0:
			return nil
		case blockedSince.IsZero():
			blockedSince = time.Now()
		case time.Since(blockedSince) > patience:
			return fmt.Errorf("garbage collection cannot settle: %s", summarize(obstacles))
		}
		if err := await(ctx, c.stopped, time.After(obstaclePause)); err != nil {
			return unsettled(err, obstacles)
		}
	}
}

func unsettled(err error, obstacles []string) error {
	if len(obstacles) == 0 {
		return fmt.Errorf("garbage collection has not settled: %w", err)
	}
	return fmt.Errorf("garbage collection has not settled: %w: %s", err, summarize(obstacles))
}

// obstacles returns what keeps the collector from doing, or from knowing, all its work.
func (c *Collector) obstacles(taken census) (obstacles []string) {
	for key, err := range c.setbacks.errors() {
		if o, cause := c.graph.Get(key), causeOf(err); o != nil && (cause == Failed || cause == Held) {
			obstacles = append(obstacles, fmt.Sprintf("%s %s: %v", strings.ToLower(o.Resource.Kind), klog.KRef(o.Namespace, o.Name), err))
		}
	}
	slices.Sort(obstacles)
	for _, blind := range taken.blind {
		obstacles = append(obstacles, blind.String())
	}
	return obstacles
}

func await[T any](ctx context.Context, stopped <-chan struct{}, event <-chan T) error {
	select {
	case <-event:
		return nil
	case <-stopped:
		return errStopped
	case <-ctx.Done():
		return ctx.Err()
	}
}
