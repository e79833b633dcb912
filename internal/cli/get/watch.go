package get

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/kubefan/kubefan/internal/cli"
)

// Watch prints the objects that o names, and then their changes, until ctx ends or
// nothing is left to watch. A subject that is refused is reported and the rest go
// on; Watch then returns cli.ErrReported in the end.
func Watch(ctx context.Context, o Options) error {
	s, err := open(ctx, o, true)
	if err != nil {
		return err
	}
	defer s.client.Close()

	snapshots, err := readAll(ctx, s.client, s.subjects)
	if err != nil {
		return err
	}

	changes := make(chan []event)
	followers := make([]*follower, len(s.subjects))
	var initial []event
	for i, subject := range s.subjects {
		followers[i] = &follower{client: s.client, subject: subject, console: s.console, changes: changes, known: ledger{}}
		initial = append(initial, followers[i].known.replace(snapshots[i].objects)...)
	}
	// Printed together, the first rows give the table its widths.
	if err := s.printer.printEach(initial); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	var refused atomic.Bool
	for i, follower := range followers {
		first := snapshot{resourceVersion: snapshots[i].resourceVersion, err: snapshots[i].err}
		running.Go(func() {
			if err := follower.run(ctx, first); err != nil {
				s.explain(follower.subject, err)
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
			if err = s.printer.printEach(events); err != nil {
				cancel()
			}
		}
	}
	if err == nil && refused.Load() {
		return cli.ErrReported
	}
	return err
}
