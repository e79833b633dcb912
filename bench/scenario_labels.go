package main

import (
	"context"
	"fmt"
	"time"
)

// labelWatches measures dispatch: every watch is on its own label value, so an
// update matches exactly one of them.
func labelWatches(ctx context.Context, r *rig) (res result, err error) {
	watches := r.scaled(5000)
	work := delivery{
		pods: r.scaled(1000), updates: r.scaled(8 * updatesPerSecond),
		callers: connectionsFor(watches), watches: watches,
		selection: func(watch int) selection { return selection{labels: instanceLabel + "=" + podName(watch)} },
		matches:   func(watch, pod int) bool { return watch == pod },
	}
	writes, direct, gateway, err := work.compare(ctx, r)
	if err != nil {
		return res, err
	}

	perUpdate := func(cpu time.Duration) figure { return duration(cpu / time.Duration(work.updates)) }
	res.add(versus(fmt.Sprintf("%d watches, each on its own label: CPU per update", watches),
		perUpdate(direct.cpu-writes), perUpdate(gateway.cpu), figure{}, atLeast(30)))
	res.noteDelivery(work, writes, direct, gateway)
	return res, nil
}
