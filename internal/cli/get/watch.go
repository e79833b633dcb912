package get

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kubefan/kubefan/internal/cli"
)

// Watch prints the objects that o names, and then their changes, until ctx ends or
// nothing is left to watch. A query that is refused is reported and the rest go
// on; Watch then returns cli.ErrReported in the end.
func Watch(ctx context.Context, o Options) error {
	c, err := newCommand(ctx, o, true)
	if err != nil {
		return err
	}
	defer c.client.Close()

	results, err := readAll(ctx, c.client, c.queries)
	if err != nil {
		return err
	}

	changes := make(chan []event)
	watchers := make([]*watcher, len(c.queries))
	var initial []event
	for i, query := range c.queries {
		watchers[i] = &watcher{client: c.client, query: query, inView: c.inView, console: c.console, changes: changes, printed: printedObjects{}}
		initial = append(initial, watchers[i].printed.replace(results[i].objects)...)
	}
	// Printed together, the first rows give the table its widths.
	if err := c.printer.printEach(initial); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	var refused atomic.Bool
	for i, watcher := range watchers {
		// The objects are left out, so that they are not kept in memory while the watch lasts.
		first := queryResult{resourceVersion: results[i].resourceVersion, err: results[i].err}
		running.Go(func() {
			if err := watcher.run(ctx, first); err != nil {
				c.reportFailure(watcher.query, err)
				refused.Store(true)
			}
		})
	}
	go func() {
		running.Wait()
		close(changes)
	}()

	for events := range changes {
		if err == nil {
			if err = c.printer.printEach(events); err != nil {
				cancel()
			}
		}
	}
	if err == nil && refused.Load() {
		return cli.ErrReported
	}
	return err
}
