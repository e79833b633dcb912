package main

import (
	"context"
	"fmt"
	"time"
)

// fanOut measures writing: every update goes to every connection.
func fanOut(ctx context.Context, r *rig) (res result, err error) {
	work := everyPodToAll(r)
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

	res.add(
		versus(fmt.Sprintf("%d connections watch every pod: CPU per event", work.watches),
			work.perEvent(direct.cpu-writes), work.perEvent(gateway.cpu), work.perEvent(floor.cpu), atLeast(1.7)),
		versus("p99 delay", duration(direct.delay(99)), duration(gateway.delay(99)), duration(floor.delay(99)), atLeast(1)),
	)
	res.noteDelivery(work, writes, direct, gateway)
	res.note("The floor's delay includes no write to the cluster.")
	return res, nil
}

// informerFanOut is fanOut on the watches with which informers start. kube-apiserver gzips each
// event of those, for each client.
func informerFanOut(ctx context.Context, r *rig) (res result, err error) {
	work := everyPodToAll(r)
	work.asInformers, work.pods = true, r.scaled(100) // their initial states are not what is measured
	writes, direct, gateway, err := work.compare(ctx, r)
	if err != nil {
		return res, err
	}
	res.add(
		versus(fmt.Sprintf("%d informers with client-go's defaults watch every pod: CPU per event", work.watches),
			work.perEvent(direct.cpu-writes), work.perEvent(gateway.cpu), figure{}, atLeast(2.5)),
		versus("p99 delay", duration(direct.delay(99)), duration(gateway.delay(99)), figure{}, target{}),
	)
	res.noteDelivery(work, writes, direct, gateway)
	return res, nil
}

// socketFanOut is fanOut with each of the gateway's watches on a bulk socket.
func socketFanOut(ctx context.Context, r *rig) (res result, err error) {
	work := everyPodToAll(r)
	work.onSockets = true
	writes, direct, gateway, err := work.compare(ctx, r)
	if err != nil {
		return res, err
	}
	res.add(
		versus(fmt.Sprintf("%d sockets watch every pod: CPU per event", work.watches),
			work.perEvent(direct.cpu-writes), work.perEvent(gateway.cpu), figure{}, atLeast(3)),
		versus("p99 delay", duration(direct.delay(99)), duration(gateway.delay(99)), figure{}, target{}),
	)
	res.noteDelivery(work, writes, direct, gateway)
	return res, nil
}

func everyPodToAll(r *rig) delivery {
	connections := r.scaled(500)
	return delivery{
		pods: r.scaled(1000), updates: r.scaled(8 * updatesPerSecond),
		callers: connections, watches: connections,
		selection: func(int) selection { return selection{} },
		matches:   func(int, int) bool { return true },
	}
}

// perEvent requires that every update goes to every watch.
func (d delivery) perEvent(cpu time.Duration) figure {
	return duration(cpu / time.Duration(d.updates*d.watches))
}
