package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// settleTime is how long a server is left alone before its memory is read.
const settleTime = 2 * time.Second

// idle is what it cost a server to open and hold many watches.
type idle struct {
	rssPerWatch float64
	took, cpu   time.Duration // to open them
}

// idleWatches measures the memory of watches such as kubelets hold: each on one
// name, silent after its first event. Every server is a new process, since one
// that has freed memory would reuse it without growing.
func idleWatches(ctx context.Context, r *rig) (res result, err error) {
	watches, pods := r.scaled(20000), max(r.scaled(2000), watchesPerConnection)
	if err := r.setPods(ctx, pods); err != nil {
		return res, err
	}
	if _, err := r.callers(ctx, connectionsFor(watches)); err != nil {
		return res, err
	}
	restarted := func(ctx context.Context) (*server, error) {
		err := r.restartAPIServer(ctx)
		return r.apiServer(), err
	}

	costs, err := onEach(ctx, func(s *server) (idle, error) { return measureIdle(ctx, r, s, watches, pods, r.updatePod) },
		r.gateway("--warm=pods"), restarted)
	if err != nil {
		return res, err
	}
	gateway, direct := costs[0], costs[1]
	floor, err := on(ctx, r.watchFloor, func(s *server) (idle, error) {
		writer, err := r.newFloorWriter(ctx, s)
		if err != nil {
			return idle{}, err
		}
		defer writer.close()
		return measureIdle(ctx, r, s, watches, pods, writer.update)
	})
	if err != nil {
		return res, err
	}

	opening := absolute("time to open them", duration(direct.took), duration(gateway.took), atMost(30), " s")
	opening.floor = duration(floor.took)
	const mostPerWatch = 15 << 10
	res.add(
		versus(fmt.Sprintf("%d idle watches on %d connections: RSS per watch", watches, connectionsFor(watches)),
			size(direct.rssPerWatch), size(gateway.rssPerWatch), size(floor.rssPerWatch), atLeast(math.Round(direct.rssPerWatch/mostPerWatch*100)/100)),
		opening,
	)
	res.note("Opening them took kube-apiserver %s of CPU, and kubefan %s, not counting its access reviews.",
		duration(direct.cpu), duration(gateway.cpu))
	return res, nil
}

func measureIdle(ctx context.Context, r *rig, s *server, watches, pods int, write updater) (cost idle, err error) {
	if err := errors.Join(s.collectGarbage(ctx), sleep(ctx, settleTime)); err != nil {
		return cost, err
	}
	before, err := s.rss()
	if err != nil {
		return cost, err
	}

	clients, err := r.connectCrowd(ctx, s, connectionsFor(watches))
	if err != nil {
		return cost, err
	}
	defer clients.close()
	var streams []*stream
	var after float64
	open := func() (err error) {
		start := time.Now()
		if streams, err = clients.watchByName(ctx, watches, pods); err != nil {
			return err
		}
		cost.took = time.Since(start)
		if err := sleep(ctx, settleTime); err != nil {
			return err
		}
		// Read here, before a heap profile forces a collection.
		after, err = s.rss()
		return err
	}
	if cost.cpu, err = s.cpuDuring(ctx, open); err != nil {
		return cost, err
	}
	cost.rssPerWatch = (after - before) / float64(watches)
	return cost, checkAlive(ctx, clients, streams, pods, write)
}

// checkAlive makes sure that the server still holds every watch, and that those
// on one pod hear of its update.
func checkAlive(ctx context.Context, clients crowd, streams []*stream, pods int, write updater) error {
	open := 0
	for _, c := range clients {
		open += c.conn.InFlight()
	}
	if open != len(streams) {
		return fmt.Errorf("%d of %d watches are still open", open, len(streams))
	}
	version, err := write(ctx, 0)
	if err != nil {
		return err
	}
	for i := 0; i < len(streams); i += pods {
		if err := streams[i].expectUpdate(version); err != nil {
			return fmt.Errorf("watch %d: %w", i, err)
		}
	}
	return nil
}
