package access

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"
	"unique"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/utils/lru"
)

// Whoever may list or watch a whole collection can already see each object in it. So a wide lease,
// which is one on a namespace or on all of them, serves every narrower request with the same verb.
// The reverse does not hold: when a wide lease is lost, each of its holders may have a grant of its own.

// wideRetryInterval is how long it is remembered that a caller did not get a wide lease.
const wideRetryInterval = 30 * time.Second

// anyName stands for every name in a wide get. The empty name would not do, since a rule can list that.
var anyName = "kubefan-any-name-" + rand.Text()

// covering returns the attributes of the leases that could serve a request, from the widest to its own.
func (c *Controller) covering(caller *Caller, asked requestAttributes) []requestAttributes {
	common, name := asked.common.Value(), ""
	switch {
	case !common.aboutResource || common.subresource != "" || common.rule != nil || tooLargeToKeep(caller, asked):
		return []requestAttributes{asked}
	case checkOn(caller.User, asked).restsOnGraph(): // a node has no wide grant on those
		return []requestAttributes{asked}
	case common.verb == "list" || common.verb == "watch":
	case common.verb == "get" && c.rbac.isOnlyAuthorizer(): // a webhook may allow one name and deny another
		name = anyName
	default:
		return []requestAttributes{asked}
	}
	common.labelSelector = ""
	inNamespace := requestAttributes{common: unique.Make(common), name: name}
	common.namespace = ""
	return slices.Compact([]requestAttributes{{common: unique.Make(common), name: name}, inNamespace, asked})
}

// acquire gives l a lease that may serve a new request, whose credential names u.
func (c *Controller) acquire(ctx context.Context, l *Lease, caller *Caller, u user.Info) error {
	for choices := c.covering(caller, l.asked); ; choices = choices[1:] {
		choices = choices[c.choose(caller, choices):]
		c.hold(l, caller, choices[0])
		err := l.shared.awaitRecentDecision(ctx, u)
		if err == nil {
			return nil
		}
		if l.letGo(); len(choices) == 1 {
			return err
		}
		c.wide.noteFailure(leaseKey{caller.id, choices[0]})
	}
}

// choose returns the index of the narrowest lease that exists, or else of the widest that is worth asking for.
func (c *Controller) choose(caller *Caller, choices []requestAttributes) int {
	for i, attributes := range slices.Backward(choices) {
		if c.leases.has(leaseKey{caller.id, attributes}) {
			return i
		}
	}
	for i, narrower := range choices[1:] {
		if c.wide.isWorthAsking(leaseKey{caller.id, choices[i]}, narrower) {
			return i
		}
	}
	return len(choices) - 1
}

// wideQuestions know which wide leases are worth a review. They are safe for concurrent use.
type wideQuestions struct {
	mu    sync.Mutex // makes each use of known atomic
	known *lru.Cache // from the leaseKey of a wide lease to a wideQuestion
}

type wideQuestion struct {
	first    requestAttributes // the first of the narrower leases that the caller has needed
	failedAt time.Time
}

// isWorthAsking notes that a caller needs a narrower lease. It reports whether the caller has
// needed another that the wide lease would serve too, and the cluster has not just refused the wide one.
func (w *wideQuestions) isWorthAsking(wide leaseKey, narrower requestAttributes) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	found, _ := w.known.Get(wide)
	q, known := found.(wideQuestion)
	if !known {
		w.known.Add(wide, wideQuestion{first: narrower})
	}
	return known && q.first != narrower && time.Since(q.failedAt) > wideRetryInterval
}

func (w *wideQuestions) noteFailure(wide leaseKey) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.known.Add(wide, wideQuestion{failedAt: time.Now()})
}

// narrow moves l from a wide lease that the cluster has refused to the next narrower one, and has
// that reviewed. If the review could only refuse too, it returns that 403 instead, so that a
// revocation costs a review for each grant and not for each watch.
func (l *Lease) narrow() error {
	wide := l.shared
	c, caller := wide.controller, wide.caller
	if u := wide.currentGrant().user; !wide.mayStillAllow(checkOn(u, l.asked)) {
		attributes, err := authorizerAttributes(c.ctx, u, l.asked.info())
		if err != nil {
			return err
		}
		return responsewriters.ForbiddenStatusError(attributes, "")
	}
	choices := c.covering(caller, l.asked)
	l.letGo()
	c.hold(l, caller, choices[min(slices.Index(choices, wide.attributes)+1, len(choices)-1)])
	l.shared.succeed(wide)
	return nil
}

// succeed has a lease reviewed that takes over from a wide one. That counts as a renewal, so that
// the open watches which hold it outlast a review that gets no answer.
func (s *sharedLease) succeed(wide *sharedLease) {
	confirmed := wide.currentGrant().asked
	s.mu.Lock()
	if s.lapse.IsZero() && s.reviewed == nil {
		s.lapse = confirmed
	}
	s.mu.Unlock()
	s.renew()
}

// mayStillAllow reports whether the cluster could allow a check, although it has refused the wide lease s.
func (s *sharedLease) mayStillAllow(narrower check) bool {
	// The refusal may have been of the impersonation, and the Node authorizer has rules of its own.
	if s.caller.impersonation != nil || NodeName(narrower.user) != "" {
		return true
	}
	s.mu.Lock()
	if s.remainingGrants == nil {
		s.remainingGrants = s.controller.rbac.mayAllow(narrower.user)
	}
	mayAllow := s.remainingGrants
	s.mu.Unlock()
	return mayAllow(narrower)
}
