package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// hungServer measures how soon every client of a gateway is served again, after one of the
// two servers behind its balancer has stopped. Directly, that server's own clients would wait for it.
func hungServer(ctx context.Context, r *rig) (res result, err error) {
	if err := r.setPods(ctx, r.scaled(2000)); err != nil {
		return res, err
	}
	replica, err := r.sandbox.StartReplica(ctx)
	if err != nil {
		return res, err
	}
	defer func() { err = errors.Join(err, replica.Stop()) }()
	direct := r.sandbox.Anonymous()
	balancer, err := sandbox.StartBalancer(ctx, replica.ConfigFor(direct), direct)
	if err != nil {
		return res, err
	}
	defer balancer.Stop()

	return on(ctx, r.gatewayTo(balancer.ConfigFor(direct), r.scenario, "--warm=pods"), func(s *server) (res result, err error) {
		clients, err := r.connectCrowd(ctx, s, r.scaled(40))
		if err != nil {
			return res, err
		}
		defer clients.close()
		// The first is forwarded, and the second needs the gateway's own requests.
		everybodyReads := func() error {
			return inParallel(len(clients), len(clients), func(i int) error {
				_, getErr := clients[i].request(ctx, http.MethodGet, podsPath+"/"+podName(0), nil)
				_, listErr := clients[i].request(ctx, http.MethodGet, podsPath+"?limit=1", nil)
				return errors.Join(getErr, listErr)
			})
		}
		if err := everybodyReads(); err != nil {
			return res, err
		}
		var took time.Duration
		var failure error
		err = replica.Hang(func() { took, failure = timed(everybodyReads) })
		res.add(absolute(fmt.Sprintf("one of two servers hangs: time until %d clients have each had a get and a consistent list", len(clients)), figure{}, duration(took), atMost(10), " s"))
		return res, errors.Join(err, failure)
	})
}

func timed(work func() error) (time.Duration, error) {
	start := time.Now()
	err := work()
	return time.Since(start), err
}

// throttledGateway measures consistent lists while API Priority and Fairness refuses every request
// of the gateway's own.
func throttledGateway(ctx context.Context, r *rig) (res result, err error) {
	if err := r.setPods(ctx, r.scaled(2000)); err != nil {
		return res, err
	}
	times, err := onEach(ctx, func(s *server) (_ time.Duration, err error) {
		if s.source != "" {
			lift, failure := r.sandbox.Throttle(ctx, gatewayNamespace, gatewayAccount)
			if failure != nil {
				return 0, failure
			}
			defer func() { err = errors.Join(err, lift(ctx)) }()
		}
		clients, err := r.connectCrowd(ctx, s, 1)
		if err != nil {
			return 0, err
		}
		defer clients.close()
		times := make([]time.Duration, 21)
		for i := range times {
			if times[i], err = timed(func() error {
				_, err := clients[0].request(ctx, http.MethodGet, podsPath+"?limit=10", nil)
				return err
			}); err != nil {
				return 0, err
			}
			if err := sleep(ctx, 150*time.Millisecond); err != nil { // so that none waits for the one before
				return 0, err
			}
		}
		slices.Sort(times)
		return times[len(times)/2], nil
	}, r.direct, r.gateway("--warm=pods/json"))
	if err != nil {
		return res, err
	}
	res.add(absolute("the gateway's account is throttled: median time of a consistent list", duration(times[0]), duration(times[1]), target{}, ""))
	return res, nil
}
