package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"time"
)

// listInterval is the mean time between two of changingLists' lists.
const listInterval = 200 * time.Millisecond

// changed is what one list, and the change before it, cost.
type changed struct {
	server, apiServer time.Duration // CPU
	bytes             int
}

// changingLists measures lists with client-go's defaults, between each two of which one pod
// changes, while another resource is written.
func changingLists(ctx context.Context, r *rig) (res result, err error) {
	pods := r.scaled(2000)
	if err := r.setPods(ctx, pods); err != nil {
		return res, err
	}
	writes, err := measureChangingLists(ctx, r, r.apiServer(), pods, nil)
	if err != nil {
		return res, err
	}
	// For each, kube-apiserver and then the gateway.
	var costs [2][]changed
	for i, query := range []url.Values{{"resourceVersion": {"0"}}, {}} {
		costs[i], err = onEach(ctx, func(s *server) (changed, error) { return measureChangingLists(ctx, r, s, pods, query) }, r.direct, r.gateway())
		if err != nil {
			return res, err
		}
	}
	stale, consistent := costs[0], costs[1]

	bytes := relative("its size", size(float64(stale[1].bytes)), size(float64(stale[0].bytes)), atMost(1.5))
	bytes.direct = size(float64(stale[0].bytes))
	res.add(
		versus(fmt.Sprintf("gzipped list of %d pods, one changing between lists: CPU", pods),
			duration(stale[0].server-writes.server), duration(stale[1].server), figure{}, atLeast(15)),
		bytes,
		versus("the same list if it is consistent: CPU of both servers together",
			duration(consistent[0].server-writes.server), duration(consistent[1].server+consistent[1].apiServer-writes.server), figure{}, target{}),
	)
	res.note("The writes alone cost kube-apiserver %s for each list, which is subtracted from its figures.", duration(writes.server))
	res.note("Of a consistent list, %s is kubefan's.", duration(consistent[1].server))
	return res, nil
}

// measureChangingLists makes only the writes if query is nil. It keeps to the same pace whatever the
// lists take, so that the other writes cost the same.
func measureChangingLists(ctx context.Context, r *rig, s *server, pods int, query url.Values) (cost changed, err error) {
	clients, err := r.connectCrowd(ctx, s, 1)
	if err != nil {
		return cost, err
	}
	defer clients.close()
	list := func() error {
		if query == nil {
			return nil
		}
		response, err := clients[0].readPods(ctx, clientDefaults, query)
		if err != nil {
			return err
		}
		body, err := readBody(response)
		cost.bytes = len(body)
		return cmp.Or(err, clientDefaults.checkCount(body, pods))
	}
	lists := r.scaled(30)
	run := func() error {
		for start, i := time.Now(), 0; i < lists; i++ {
			_, err := r.updatePod(ctx, rand.N(pods))
			if err := cmp.Or(err, sleep(ctx, listInterval/8+rand.N(listInterval/8)), list(), sleep(ctx, time.Until(start.Add(time.Duration(i+1)*listInterval)))); err != nil {
				return err
			}
		}
		return nil
	}
	if err := errors.Join(list(), s.collectGarbage(ctx), r.apiServer().collectGarbage(ctx)); err != nil {
		return cost, err
	}
	err = r.whileAnotherIsWritten(ctx, func(func() uint64) (err error) {
		cost.server, cost.apiServer, err = r.cpuOfBothDuring(ctx, s, run)
		return err
	})
	cost.server, cost.apiServer = cost.server/time.Duration(lists), cost.apiServer/time.Duration(lists)
	return cost, err
}
