package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

// flat is how much dearer an update may be in a mirror ten times as large. A
// deeper tree and colder caches cost a little; a scan would cost ten times.
const flat = 1.5

// mirrored is what a mirror cost the gateway.
type mirrored struct {
	stored       float64 // the bytes of its pods in protobuf
	filled       float64 // the live heap of the whole process
	churned      float64 // the same after the updates, with the journal full
	cpuPerUpdate time.Duration
}

// largeMirror measures a real `kubefan serve` that is fed by a synthetic upstream.
func largeMirror(ctx context.Context, r *rig) (res result, err error) {
	if err := r.setPods(ctx, max(r.pods, r.scaled(200))); err != nil {
		return res, err
	}
	// Enough updates for the large mirror's collector to run several times.
	few, many, updates := r.scaled(10_000), r.scaled(100_000), r.scaled(300_000)
	small, err := measureMirror(ctx, r, few, updates)
	if err != nil {
		return res, err
	}
	large, err := measureMirror(ctx, r, many, updates)
	if err != nil {
		return res, err
	}

	res.add(
		relative(fmt.Sprintf("%d pods: live heap, against %s stored", many, size(large.stored)), size(large.filled), size(large.stored), atMost(1.5)),
		relative(fmt.Sprintf("the same after %d updates", updates), size(large.churned), size(large.stored), atMost(1.5)),
		relative(fmt.Sprintf("CPU per update, against %s with %d pods", duration(small.cpuPerUpdate), few),
			duration(large.cpuPerUpdate), duration(small.cpuPerUpdate), atMost(flat)),
	)
	res.note("The upstream is synthetic, and sends updates as fast as kubefan takes them. The heap is the whole process's.")
	return res, nil
}

func measureMirror(ctx context.Context, r *rig, pods, updates int) (mirrored, error) {
	upstream, err := r.startSynthetic(ctx, pods)
	if err != nil {
		return mirrored{}, err
	}
	defer upstream.server.Close()

	// The synthetic upstream cannot answer a self-check.
	start := r.gatewayTo(upstream.config(), fmt.Sprintf("%s-%d", r.scenario, pods), "--warm=pods", "--self-check-interval=24h")
	return on(ctx, start, func(s *server) (cost mirrored, err error) {
		clients, err := r.connectCrowd(ctx, s, 1)
		if err != nil {
			return cost, err
		}
		defer clients.close()

		// One watch, on the pod that is updated last, says when all are applied.
		last := uint64(pods + updates)
		sentinel, err := clients[0].watch(ctx, byName(upstream.podAt(last)), uint64(pods))
		if err != nil {
			return cost, err
		}
		if cost.filled, err = s.liveHeap(ctx); err != nil {
			return cost, err
		}
		cpu, err := s.cpuDuring(ctx, func() (err error) {
			upstream.advance(updates)
			for version := uint64(0); version != last && err == nil; {
				version, err = sentinel.next(watch.Modified)
			}
			return err
		})
		if err != nil {
			return cost, err
		}
		cost.cpuPerUpdate = cpu / time.Duration(updates)
		if cost.churned, err = s.liveHeap(ctx); err != nil {
			return cost, err
		}
		cost.stored, err = checkMirror(ctx, clients[0], upstream, last)
		return cost, err
	})
}

// checkMirror makes sure that the gateway holds every pod, whole, as of head,
// and returns their size.
func checkMirror(ctx context.Context, c *client, upstream *synthetic, head uint64) (stored float64, err error) {
	body, err := c.list(ctx, format{encoding: protobufEncoding}, "")
	if err != nil {
		return 0, err
	}
	want := upstream.state(head)
	for pod := range repeated(unwrap(body), itemsField) {
		if len(want) == 0 || versionOf(pod) != want[0] || len(pod) != upstream.object(want[0]).Size() {
			return 0, fmt.Errorf("the mirror's %s is not the upstream's", field(pod, metadataField, nameField))
		}
		want = want[1:]
		stored += float64(len(pod))
	}
	if len(want) > 0 {
		return 0, fmt.Errorf("the mirror lacks %d pods", len(want))
	}
	return stored, nil
}
