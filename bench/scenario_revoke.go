package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"
)

// reviewSilence is how long no review must be sent before the gateway is taken
// to have finished. It outlasts the second look that follows an RBAC change.
const reviewSilence = 4 * time.Second

// revocation measures how soon watches end once their RoleBinding is deleted.
// They are by name, and belong to a number of callers. There is
// no figure for kube-apiserver, which lets such watches go on.
func revocation(fullSize, callers int, t target) func(context.Context, *rig) (result, error) {
	return func(ctx context.Context, r *rig) (result, error) {
		pods := max(r.scaled(2000), watchesPerConnection)
		if err := r.setPods(ctx, pods); err != nil {
			return result{}, err
		}
		return on(ctx, r.gateway("--warm=pods"), func(s *server) (result, error) {
			return measureRevocation(ctx, r, s, r.scaled(fullSize), callers, pods, t)
		})
	}
}

// An ending is how and when a watch ended.
type ending struct {
	err error
	at  time.Time
}

func measureRevocation(ctx context.Context, r *rig, s *server, watches, callers, pods int, t target) (res result, err error) {
	tokens, err := r.callers(ctx, callers)
	if err != nil {
		return res, err
	}
	clients, err := s.connectAll(ctx, slices.Repeat(tokens, connectionsFor(watches))[:connectionsFor(watches)])
	if err != nil {
		return res, err
	}
	defer clients.close()

	endings := make(chan ending, watches)
	opening, err := r.reviewsDuring(ctx, func() error {
		streams, err := clients.watchByName(ctx, watches, pods)
		if err != nil {
			return err
		}
		for _, open := range streams {
			go func() {
				_, err := open.next(watch.Error)
				endings <- ending{err, time.Now()}
			}()
		}
		return nil
	})
	if err != nil {
		return res, err
	}

	// As near a miss as there is: the same role and namespace, for somebody else.
	unrelated, err := r.reviewsDuring(ctx, func() error {
		return errors.Join(r.bind(ctx, "bystanders", "bystanders"), r.unbind(ctx, "bystanders"), r.awaitReviewSilence(ctx))
	})
	if err != nil {
		return res, err
	}
	if len(endings) > 0 {
		return res, fmt.Errorf("%d watches ended before their access did: %w", len(endings), (<-endings).err)
	}

	var delays []time.Duration
	var cpu time.Duration
	revoking, err := r.reviewsDuring(ctx, func() (err error) {
		cpu, err = s.cpuDuring(ctx, func() (err error) {
			delays, err = revoke(ctx, r, endings, watches)
			return err
		})
		return errors.Join(err, r.awaitReviewSilence(ctx))
	})
	if err != nil {
		return res, err
	}

	res.add(
		absolute(fmt.Sprintf("%d watches by name, %d to a caller: reviews to open them", watches, watches/callers), figure{}, count(opening), atMost(100), ""),
		absolute("they lose access: time to the last 403", figure{}, duration(slices.Max(delays)), t, " s"),
		absolute("reviews sent", figure{}, count(revoking), target{}, ""),
		absolute("reviews for an unrelated RBAC change", figure{}, count(unrelated), atMost(0), ""),
	)
	res.note("Half had ended after %s, and ending them all took kubefan %s of CPU.", duration(delays[watches/2]), duration(cpu))
	return res, nil
}

// revoke deletes the callers' RoleBinding, and returns how long after the start
// of that request each watch received its 403, in order.
func revoke(ctx context.Context, r *rig, endings <-chan ending, watches int) ([]time.Duration, error) {
	start := time.Now()
	if err := r.unbind(ctx, podReader); err != nil {
		return nil, err
	}
	delays := make([]time.Duration, watches)
	for i := range delays {
		end := <-endings // every watch ends with ctx at the latest
		if !apierrors.IsForbidden(end.err) {
			return nil, fmt.Errorf("after %d watches ended with 403, one ended otherwise: %w", i, end.err)
		}
		delays[i] = end.at.Sub(start)
	}
	slices.Sort(delays)
	return delays, nil
}

func (r *rig) awaitReviewSilence(ctx context.Context) error {
	for {
		sent, err := r.reviewsDuring(ctx, func() error { return sleep(ctx, reviewSilence) })
		if err != nil || sent == 0 {
			return err
		}
	}
}
