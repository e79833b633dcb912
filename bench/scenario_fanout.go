package main

import (
	"context"
	"fmt"
	"time"
)

// fanOut measures writing: every update goes to every connection.
func fanOut(ctx context.Context, r *rig) (res result, err error) {
	connections := r.scaled(500)
	work := delivery{
		pods: r.scaled(1000), updates: r.scaled(8 * updatesPerSecond),
		callers: connections, watches: connections,
		selection: func(int) selection { return selection{} },
		matches:   func(int, int) bool { return true },
	}
	writes, direct, gateway, err := work.compare(ctx, r)
	if err != nil {
		return res, err
	}
	floor, err := on(ctx, r.watchFloor, func(s *server) (delivered, error) {
		writer, err := r.newFloorWriter(ctx, s)
		if err != nil {
			return delivered{}, err
		}
		defer writer.close()
		return work.measure(ctx, r, s, writer.update)
	})
	if err != nil {
		return res, err
	}

	perEvent := func(cpu time.Duration) figure { return duration(cpu / time.Duration(work.updates*connections)) }
	res.add(
		versus(fmt.Sprintf("%d connections watch every pod: CPU per event", connections),
			perEvent(direct.cpu-writes), perEvent(gateway.cpu), perEvent(floor.cpu), atLeast(1.7)),
		versus("p99 delay", duration(direct.delay(99)), duration(gateway.delay(99)), duration(floor.delay(99)), atLeast(1)),
	)
	res.noteDelivery(work, writes, direct, gateway)
	res.note("The floor's delay includes no write to the cluster.")
	return res, nil
}
