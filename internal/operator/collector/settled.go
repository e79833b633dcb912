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
	// obstacleTimeout is how long Settled goes on while there are obstacles and no write is made.
	obstacleTimeout = 10 * time.Second
	// obstacleRetryDelay is how long Settled waits before it checks whether they are still there.
	obstacleRetryDelay = 100 * time.Millisecond
)

var errStopped = errors.New("the garbage collector has stopped")

// Settled returns nil once the collector has done all that follows from the writes made before the
// call. It repeats a catch-up followed by a wait for the queue to be idle, until that leads to no
// write. If obstacles last for obstacleTimeout, it returns an error that names them.
func (c *Collector) Settled(ctx context.Context) error {
	if err := await(ctx, c.stopped, c.started); err != nil {
		return fmt.Errorf("the garbage collector is not running: %w", err)
	}
	defer c.catchUps.limiter.suspend()()
	var obstacles []string
	var blockedSince time.Time
	for {
		before := c.writes.Load()
		scheduled := c.catchUps.request()
		err := await(ctx, c.stopped, scheduled.done)
		if err == nil {
			c.retryAll()
			err = await(ctx, c.stopped, c.queue.idle())
		}
		if err != nil {
			return unsettled(err, obstacles)
		}

		obstacles = c.obstacles(scheduled.result)
		switch {
		case c.writes.Load() != before:
			blockedSince = time.Time{} // those writes may lead to more work, which the next catch-up shows
			continue
		case len(obstacles) == 0:
			return nil
		case blockedSince.IsZero():
			blockedSince = time.Now()
		case time.Since(blockedSince) > obstacleTimeout:
			return fmt.Errorf("garbage collection cannot settle: %s", summarize(obstacles))
		}
		if err := await(ctx, c.stopped, time.After(obstacleRetryDelay)); err != nil {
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

// obstacles describes what keeps the collector from finishing its work, or from knowing that it
// has: failed requests, held finalizers and unreadable resources.
func (c *Collector) obstacles(caughtUp catchUp) (obstacles []string) {
	for key, err := range c.retries.errors() {
		if o, cause := c.graph.Get(key), causeOf(err); o != nil && (cause == Failed || cause == Held) {
			obstacles = append(obstacles, fmt.Sprintf("%s %s: %v", strings.ToLower(o.Resource.Kind), klog.KRef(o.Namespace, o.Name), err))
		}
	}
	slices.Sort(obstacles)
	for _, u := range caughtUp.unreadable {
		// Nobody can delete the objects of a definition that serves no version, so they are no work
		// that is left to do. A finalizer that they hold is among the obstacles above.
		if !u.unserved {
			obstacles = append(obstacles, u.String())
		}
	}
	return obstacles
}

// await waits for event. It returns an error if the collector stops or ctx ends first.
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
