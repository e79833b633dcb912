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
	byKey map[digest]*lease
	// The table is cut down when it reaches this size, or maxRemembered if that is more.
	cutAt int
}

// hold returns a hold on the lease for a request, which may not be valid yet.
func (t *leaseTable) hold(c *Controller, caller *Caller, info *request.RequestInfo, view string, wake func()) *Lease {
	key := digestOf(caller.id[:], view, info.Verb, info.Path, info.Name, info.FieldSelector, info.LabelSelector)

	t.mu.Lock()
	defer t.mu.Unlock()
	l := &Lease{shared: t.byKey[key], wake: wake}
	if l.shared == nil || !l.shared.admit(l) {
		if len(t.byKey) >= max(t.cutAt, maxRemembered) {
			t.forget(func(*lease) bool { return true })
			t.cutAt = len(t.byKey) + maxRemembered
		}
		l.shared = &lease{controller: c, key: key, caller: caller, question: questionOf(info, view)}
		l.shared.admit(l)
		t.byKey[key] = l.shared
	}
	return l
}

// bulky reports whether a lease is too large to be kept while nobody holds it.
func (s *lease) bulky() bool {
	size := s.question.size()
	for name, values := range s.caller.impersonation {
		size += len(name) + len(strings.Join(values, ""))
	}
	return size > maxRememberedSize
}

func (t *leaseTable) removeUnlessHeld(s *lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if t.byKey[s.key] == s && len(s.holders) == 0 {
		delete(t.byKey, s.key)
	}
}

// admit adds a holder, unless the lease is lost.
func (s *lease) admit(l *Lease) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost != nil {
		return false
	}
	s.holders.add(l)
	return true
}

func (t *leaseTable) remove(s *lease) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey[s.key] == s {
		delete(t.byKey, s.key)
	}
}

// forget drops the chosen leases of those that nobody holds. The table is locked.
func (t *leaseTable) forget(chosen func(*lease) bool) {
	maps.DeleteFunc(t.byKey, func(_ digest, s *lease) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.holders) == 0 && chosen(s)
	})
}

// sweep forgets the leases that nobody holds and that lapsed before the given time.
func (t *leaseTable) sweep(before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forget(func(s *lease) bool { return s.lapse.Before(before) })
}

func (t *leaseTable) len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byKey)
}

// suspect makes every lease that rests on an affected check lapse now. It forgets
// those that nobody holds, and returns the others.
func (t *leaseTable) suspect(affected func(check) bool) []*lease {
	t.mu.Lock()
	defer t.mu.Unlock()
	var held []*lease
	now := time.Now()
	maps.DeleteFunc(t.byKey, func(_ digest, s *lease) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !slices.ContainsFunc(s.checks, affected) {
			return false
		}
		s.suspicions++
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

// reviewAll has suspects reviewed until each has an answer. It keeps only a few
// in line, so that one with events waiting, which asks for itself, goes ahead.
func (c *Controller) reviewAll(suspects []*lease) {
	for len(suspects) > 0 && c.ctx.Err() == nil {
		var reviews errgroup.Group
		reviews.SetLimit(reviewsPerFlow)
		for _, s := range suspects {
			reviews.Go(func() error {
				if s.awaitsVerdict() {
					if reviewed := s.renew(); reviewed != nil {
						<-reviewed
					}
				}
				return nil
			})
		}
		_ = reviews.Wait()
		suspects = slices.DeleteFunc(suspects, func(s *lease) bool { return !s.awaitsVerdict() })
	}
}

// awaitsVerdict reports whether a lease is held, lapsed and not yet lost.
func (s *lease) awaitsVerdict() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.holders) > 0 && s.lost == nil && !time.Now().Before(s.lapse)
}
