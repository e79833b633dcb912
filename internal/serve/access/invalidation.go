package access

import (
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A subject is a user or a group, as a binding names it.
type subject struct {
	name    string
	isGroup bool
}

// A leaseIndex finds the leases that rest on a check of a subject in a namespace, so that a
// change to RBAC or to a node's pods costs what it affects. The zero value works.
type leaseIndex struct {
	mu sync.Mutex // guards bySubject
	// The second key is the namespace of the check, which may be empty.
	bySubject map[subject]map[string]leaseSet
}

type leaseSet map[*sharedLease]struct{}

func (c check) subjects() []subject {
	subjects := []subject{{name: c.user.GetName()}}
	for _, group := range c.user.GetGroups() {
		subjects = append(subjects, subject{group, true})
	}
	return subjects
}

// replace records that a lease no longer rests on some checks, but on others.
func (x *leaseIndex) replace(s *sharedLease, before, after []check) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, c := range before {
		for _, who := range c.subjects() {
			byNamespace := x.bySubject[who]
			if delete(byNamespace[c.namespace()], s); len(byNamespace[c.namespace()]) == 0 {
				delete(byNamespace, c.namespace())
			}
			if len(byNamespace) == 0 {
				delete(x.bySubject, who)
			}
		}
	}
	if x.bySubject == nil {
		x.bySubject = map[subject]map[string]leaseSet{}
	}
	for _, c := range after {
		for _, who := range c.subjects() {
			if x.bySubject[who] == nil {
				x.bySubject[who] = map[string]leaseSet{}
			}
			if x.bySubject[who][c.namespace()] == nil {
				x.bySubject[who][c.namespace()] = leaseSet{}
			}
			x.bySubject[who][c.namespace()][s] = struct{}{}
		}
	}
}

// find returns the leases of a subject in a namespace or, if that is empty, anywhere. It may repeat some.
func (x *leaseIndex) find(who subject, namespace string) (found []*sharedLease) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if namespace != "" {
		return slices.Collect(maps.Keys(x.bySubject[who][namespace]))
	}
	for _, leases := range x.bySubject[who] {
		found = slices.AppendSeq(found, maps.Keys(leases))
	}
	return found
}

// setChecks says what a lease rests on. It requires s.mu.
func (s *sharedLease) setChecks(checks []check) {
	if !s.removed {
		s.controller.index.replace(s, s.checks, checks)
	}
	s.checks = checks
}

// invalidate makes each of the candidates lapse now if it rests on an affected check. It forgets
// those that nobody holds, and has the others reviewed. It does not wait for that.
func (c *Controller) invalidate(candidates []*sharedLease, affected func(check) bool) {
	invalid := slices.DeleteFunc(candidates, func(s *sharedLease) bool { return !s.lapseIf(affected) })
	for _, s := range invalid {
		c.leases.removeIf(s, unheld)
	}
	if len(invalid) > 0 {
		go c.reviewAll(invalid)
	}
}

func (s *sharedLease) lapseIf(affected func(check) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.checks, affected) {
		return false
	}
	s.invalidations++
	if now := time.Now(); s.lapse.After(now) {
		s.lapse = now
	}
	return true
}

// reviewAll has invalidated leases reviewed until each has an answer. It queues only a few
// reviews at a time, so that a watch with events waiting, which asks for its own, is not stuck behind them.
func (c *Controller) reviewAll(invalid []*sharedLease) {
	for len(invalid) > 0 && c.ctx.Err() == nil {
		var reviews errgroup.Group
		reviews.SetLimit(reviewsPerFlow)
		for _, s := range invalid {
			reviews.Go(func() error {
				if s.needsReview() {
					if reviewed := s.renew(); reviewed != nil {
						<-reviewed
					}
				}
				return nil
			})
		}
		_ = reviews.Wait()
		invalid = slices.DeleteFunc(invalid, func(s *sharedLease) bool { return !s.needsReview() })
	}
}

// needsReview reports whether a lease is held, lapsed and not yet lost.
func (s *sharedLease) needsReview() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.holders) > 0 && s.lost == nil && !time.Now().Before(s.lapse)
}
