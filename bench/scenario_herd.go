package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	staleTokens = 1500
	// staleRounds is how often each of them is tried, a second apart.
	staleRounds = 10
)

// newTokens measures a crowd of agents that come from one address with tokens which the gateway
// has not seen, as after a restart behind NAT. Each must get its watch from the mirror.
func newTokens(ctx context.Context, r *rig) (result, error) {
	return withAgents(ctx, r, r.scaled(5000), func(agents []*client) (res result, _ error) {
		took, err := timed(func() error { return watchAtOnce(ctx, agents) })
		res.add(absolute(fmt.Sprintf("%d agents with new tokens come from one address at once: time until all are served", len(agents)), figure{}, duration(took), target{}, ""))
		return res, err
	})
}

// refusedTokens measures new agents while others, from the same address, keep trying tokens that are not valid.
func refusedTokens(ctx context.Context, r *rig) (result, error) {
	return withAgents(ctx, r, r.scaled(500), func(agents []*client) (res result, _ error) {
		s, stale := agents[0].server, r.scaled(staleTokens)
		retry := func() error {
			return inParallel(stale, stale, func(i int) error {
				c := *agents[i%len(agents)]
				c.token = fmt.Sprint("stale-", i)
				if _, err := c.request(ctx, http.MethodGet, podsPath, nil); err == nil || !strings.Contains(err.Error(), "401 Unauthorized") {
					return fmt.Errorf("a stale token did not get 401: %w", err)
				}
				return nil
			})
		}
		var retrying errgroup.Group
		var took time.Duration
		for round := range staleRounds {
			retrying.Go(retry)
			if round == staleRounds/2 {
				retrying.Go(func() (err error) {
					took, err = timed(func() error { return watchAtOnce(ctx, agents) })
					return err
				})
			}
			if err := sleep(ctx, time.Second); err != nil {
				return res, err
			}
		}
		if err := retrying.Wait(); err != nil {
			return res, err
		}
		reviews, err := s.metric(ctx, "kubefan_reviews_total", model.LabelSet{"kind": "TokenReview"})
		res.add(
			absolute(fmt.Sprintf("%d stale tokens retry each second for %d s: reviews of them", stale, staleRounds), figure{}, count(reviews-float64(len(agents))), target{}, ""),
			absolute(fmt.Sprintf("time until %d new agents are served meanwhile", len(agents)), figure{}, duration(took), target{}, ""),
		)
		return res, err
	})
}

// withAgents runs work on a new gateway, with callers that each have a token and share a few connections.
func withAgents(ctx context.Context, r *rig, n int, work func([]*client) (result, error)) (result, error) {
	tokens, err := r.callers(ctx, n)
	if err := errors.Join(err, r.setPods(ctx, r.scaled(2000))); err != nil {
		return result{}, err
	}
	return on(ctx, r.gateway("--warm=pods"), func(s *server) (result, error) {
		connections, err := r.connectCrowd(ctx, s, min(n, 50))
		if err != nil {
			return result{}, err
		}
		defer connections.close()
		agents := make([]*client, n)
		for i, token := range tokens {
			agents[i] = &client{server: s, token: token, conn: connections[i%len(connections)].conn}
		}
		return work(agents)
	})
}

func watchAtOnce(ctx context.Context, agents []*client) error {
	return inParallel(len(agents), len(agents), func(i int) error {
		watching, err := agents[i].watch(ctx, byName(0), 0)
		if err == nil {
			_, err = watching.next(watch.Added)
		}
		return err
	})
}
