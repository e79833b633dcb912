package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// idleChannels measures the watches of idleWatches as channels of bulk sockets.
func idleChannels(ctx context.Context, r *rig) (result, error) {
	pods := max(r.scaled(2000), watchesPerConnection)
	if err := r.setPods(ctx, pods); err != nil {
		return result{}, err
	}
	tokens, err := r.callers(ctx, r.scaled(200))
	if err != nil {
		return result{}, err
	}
	return on(ctx, r.gateway("--warm=pods"), func(s *server) (result, error) { return measureChannels(ctx, r, s, tokens, pods) })
}

// A footprint is what a server holds at one time.
type footprint struct{ rss, goroutines float64 }

func (s *server) settledFootprint(ctx context.Context) (f footprint, err error) {
	if err := sleep(ctx, settleTime); err != nil {
		return f, err
	}
	if f.rss, err = s.rss(); err != nil {
		return f, err
	}
	f.goroutines, err = s.metric(ctx, "go_goroutines", nil)
	return f, err
}

func measureChannels(ctx context.Context, r *rig, s *server, tokens []string, pods int) (res result, err error) {
	ctx, closeSockets := context.WithCancel(ctx)
	defer closeSockets()
	heapBefore, err := s.liveHeap(ctx)
	if err != nil {
		return res, err
	}
	empty, err := s.settledFootprint(ctx)
	if err != nil {
		return res, err
	}

	sockets := make([]*socket, len(tokens))
	err = inParallel(len(sockets), 8, func(k int) (err error) {
		sockets[k], err = s.openSocket(ctx, tokens[k])
		return err
	})
	if err != nil {
		return res, err
	}
	connected, err := s.settledFootprint(ctx)
	if err != nil {
		return res, err
	}

	var full footprint
	var took time.Duration
	cpu, err := s.cpuDuring(ctx, func() (err error) {
		start := time.Now()
		if err := inParallel(len(sockets), len(sockets), func(k int) error { return sockets[k].watchByName(k, pods) }); err != nil {
			return err
		}
		took = time.Since(start)
		// Read here, before a heap profile forces a collection.
		full, err = s.settledFootprint(ctx)
		return err
	})
	if err != nil {
		return res, err
	}
	heapAfter, err := s.liveHeap(ctx)
	channels := len(sockets) * watchesPerConnection
	if err := errors.Join(err, s.checkMirrored(ctx, channels), checkChannelsAlive(ctx, sockets, pods, r.updatePod)); err != nil {
		return res, err
	}

	n := float64(channels)
	rss, goroutines := (full.rss-empty.rss)/n, (full.goroutines-connected.goroutines)/n
	res.add(
		absolute(fmt.Sprintf("%d idle channels on %d sockets: RSS per channel", channels, len(sockets)),
			figure{}, figure{rss / (1 << 10), size(rss).text}, atMost(2), " KiB"),
		absolute("goroutines per channel", figure{}, figure{goroutines, digits(goroutines)}, atMost(0.01), ""),
	)
	res.note("The RSS includes the leases and the sockets, which alone took %s each. The live heap grew by %s a channel.",
		size((connected.rss-empty.rss)/float64(len(sockets))), size((heapAfter-heapBefore)/n))
	res.note("kubefan had %s goroutines at first, %s with the sockets and %s with the channels.",
		count(empty.goroutines), count(connected.goroutines), count(full.goroutines))
	res.note("Opening them took %s, and kubefan %s of CPU. idle-watches has kube-apiserver's figure for the same watches.", duration(took), duration(cpu))
	return res, nil
}

// watchByName opens the channels of socket k, which are the watches that
// crowd.watchByName gives to client k, and reads the first event of each.
func (s *socket) watchByName(k, pods int) error {
	selections := make([]selection, watchesPerConnection)
	for i := range selections {
		selections[i] = byName((k*watchesPerConnection + i) % pods)
	}
	err := s.watch(0, selections...)
	for i := 0; i < len(selections) && err == nil; i++ {
		_, err = s.next(watch.Added)
	}
	return err
}

// checkChannelsAlive makes sure that the channels on one pod hear of its update.
func checkChannelsAlive(ctx context.Context, sockets []*socket, pods int, write updater) error {
	version, err := write(ctx, 0)
	if err != nil {
		return err
	}
	for i := 0; i < len(sockets)*watchesPerConnection; i += pods {
		if err := sockets[i/watchesPerConnection].expectUpdate(version); err != nil {
			return fmt.Errorf("channel %d: %w", i, err)
		}
	}
	return nil
}
