package access

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// maxRemembered bounds the tokens, and the leases that nobody holds, that are
// kept for later requests.
const maxRemembered = 50_000

// maxRememberedSize bounds what the caller chose of each such lease, in bytes.
const maxRememberedSize = 2 << 10

// A leaseTable finds the lease that requests share.
type leaseTable struct {
	mu    sync.Mutex // guards the fields below
	byKey map[digest]*sharedLease
	// The table is cut down when it reaches this size, or maxRemembered if that is more.
	cutAt int
}

// hold returns a hold on the lease for a request, which may not be valid yet.
func (t *leaseTable) hold(c *Controller, caller *Caller, info *request.RequestInfo, rule Rule, wake func()) *Lease {
	var ruleKey string
	if rule != nil {
		ruleKey = rule.Key()
	}
	key := digestOf(caller.id[:], ruleKey, info.Verb, info.Path, info.Name, info.FieldSelector, info.LabelSelector)

	t.mu.Lock()
	defer t.mu.Unlock()
	l := &Lease{shared: t.byKey[key], wake: wake}
	if l.shared == nil || !l.shared.admit(l) {
		if len(t.byKey) >= max(t.cutAt, maxRemembered) {
			t.forget(func(*sharedLease) bool { return true })
			t.cutAt = len(t.byKey) + maxRemembered
		}
		l.shared = &sharedLease{controller: c, key: key, caller: caller, attributes: attributesOf(info, rule)}
		l.shared.admit(l)
		t.byKey[key] = l.shared
	}
	return l
}

// tooLargeToKeep reports whether a lease is too large to be kept while nobody holds it.
func (s *sharedLease) tooLargeToKeep() bool {
	size := s.attributes.size()
	for name, values := range s.caller.impersonation {
		size += len(name) + len(strings.Join(values, ""))
	}
	return size > maxRememberedSize
}

func (t *leaseTable) removeUnlessHeld(s *sharedLease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.byKey[s.key] == s && len(s.holders) == 0 {
		delete(t.byKey, s.key)
	}
}

// admit adds a holder, unless the lease is lost.
func (s *sharedLease) admit(l *Lease) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost != nil {
		return false
	}
	s.holders.add(l)
	return true
}

func (t *leaseTable) remove(s *sharedLease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey[s.key] == s {
		delete(t.byKey, s.key)
	}
}

// forget drops the chosen leases of those that nobody holds. The table is locked.
func (t *leaseTable) forget(chosen func(*sharedLease) bool) {
	maps.DeleteFunc(t.byKey, func(_ digest, s *sharedLease) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.holders) == 0 && chosen(s)
	})
}

// sweep forgets the leases that nobody holds and that lapsed before the given time.
func (t *leaseTable) sweep(before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget(func(s *sharedLease) bool { return s.lapse.Before(before) })
}

func (t *leaseTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey)
}

// invalidate makes every lease that rests on an affected check lapse now. It forgets
// those that nobody holds, and returns the others.
func (t *leaseTable) invalidate(affected func(check) bool) []*sharedLease {
	t.mu.Lock()
	defer t.mu.Unlock()
	var held []*sharedLease
	now := time.Now()
	maps.DeleteFunc(t.byKey, func(_ digest, s *sharedLease) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !slices.ContainsFunc(s.checks, affected) {
			return false
		}
		s.invalidations++
		if s.lapse.After(now) {
			s.lapse = now
		}
		if len(s.holders) > 0 {
			held = append(held, s)
		}
		return len(s.holders) == 0
	})
	return held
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
