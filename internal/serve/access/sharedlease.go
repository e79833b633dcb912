package access

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
)

// reviewRetryInterval spaces the reviews of one lease while they settle nothing.
const reviewRetryInterval = 500 * time.Millisecond

// A sharedLease is the cluster's permission for one request. All requests with the same
// credential and attributes hold the same one. It is in one of four states:
//
//	valid     until lapse: anything may be sent
//	lapsed    nothing may be sent until it has been reviewed
//	in grace  the review got no answer: what is older than lapse may be sent
//	lost      for good, and out of the table
//
// A valid lease is reviewed too, when its decision is too old for a new request.
//
// Lock order: leaseTable.mu, then sharedLease.mu, then leaseIndex.mu or rbacState.mu.
type sharedLease struct {
	controller *Controller
	caller     *Caller
	attributes requestAttributes

	mu sync.Mutex // guards the fields below
	grant
	checks        []check       // that the grant rests on, and those that a running review has made
	failure       error         // why the last review settled nothing, or nil
	failedAt      time.Time     // when it ended
	failures      int           // how many reviews in a row have settled nothing
	lost          error         // why it is lost
	removed       bool          // whether it has left the table and the index
	invalidations int           // counted, so that a review can tell that RBAC changed while it ran
	reviewed      chan struct{} // closed when the running review ends; nil if there is none
	holders       holders
	// remainingGrants is set for a wide lease that is lost, once a holder has asked. It is as from rbacState.mayAllow.
	remainingGrants func(check) bool
}

// holders is a set in a slice, since most leases have one and a map would double their size.
type holders []*Lease

func (h *holders) add(l *Lease) {
	l.index = len(*h)
	*h = append(*h, l)
}

func (h *holders) remove(l *Lease) {
	last := len(*h) - 1
	(*h)[l.index], (*h)[last].index = (*h)[last], l.index
	(*h)[last] = nil
	if *h = (*h)[:last]; last == 0 {
		*h = nil
	}
}

func (h holders) wakes() []func() {
	var wakes []func()
	for _, holder := range h {
		if holder.wake != nil {
			wakes = append(wakes, holder.wake)
		}
	}
	return wakes
}

func (s *sharedLease) currentGrant() grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant
}

// confirmedUntil is as in Lease. It requires s.mu.
func (s *sharedLease) confirmedUntil() (time.Time, error) {
	switch age := time.Since(s.lapse); {
	case s.lost != nil:
		return time.Time{}, s.lost
	case age < 0:
		return forever, nil
	case s.failure != nil && !withholds(s.failure) && age < s.controller.options.OutageGrace:
		return s.lapse, nil
	default:
		return time.Time{}, nil
	}
}

// forRequest is confirmedUntil for a request that can wait. It returns zero if the request
// should wait for a review, which it should not if one has just failed.
func (s *sharedLease) forRequest() (time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until, err := s.confirmedUntil()
	switch {
	case err != nil || until.Equal(forever):
		return until, err
	case !s.failedJustBefore(time.Now()):
		return time.Time{}, nil
	case until.IsZero():
		return time.Time{}, s.failure
	default:
		return until, nil
	}
}

// withholds reports whether a review's failure is an answer, though one that is not believed.
// Nothing is delivered after it, not even what an outage would allow.
func withholds(failure error) bool {
	return errors.Is(failure, errDeniedWhileStarting) || errors.Is(failure, errGrantRemoved)
}

// failedJustBefore reports whether a review has failed so shortly before t, or after it, that
// another is not due. It requires s.mu.
func (s *sharedLease) failedJustBefore(t time.Time) bool {
	return s.failure != nil && t.Sub(s.failedAt) < reviewRetryInterval
}

// awaitRecentDecision returns once the lease may serve a new request, whose credential names u.
func (s *sharedLease) awaitRecentDecision(ctx context.Context, u user.Info) error {
	for arrived := time.Now(); ; {
		reviewed, err := s.forNewRequest(u, arrived)
		if reviewed == nil {
			return err
		}
		if err := s.controller.awaitReview(ctx, reviewed); err != nil {
			return err
		}
	}
}

// forNewRequest returns the outcome for a new request, or else a review that it must wait for.
func (s *sharedLease) forNewRequest(u user.Info, arrived time.Time) (reviewed <-chan struct{}, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until, err := s.confirmedUntil()
	if err != nil {
		return nil, err
	}
	// The groups that a webhook gives for a token can change.
	sameUser := !s.asked.Before(arrived) || reflect.DeepEqual(s.authenticated, u)
	switch {
	case sameUser && until.Equal(forever) && s.controller.isRecent(s.asked, arrived, func() standing { return s.standing }):
		return nil, nil
	case !s.failedJustBefore(arrived):
		return s.startReview(), nil
	case sameUser && !until.IsZero() && isAway(s.failure):
		return nil, nil
	default:
		return nil, s.failure
	}
}

// renew has a lease reviewed unless it is valid or lost. It returns a channel
// that is closed after the review, or nil if none is needed.
func (s *sharedLease) renew() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost != nil || time.Now().Before(s.lapse) {
		return nil
	}
	return s.startReview()
}

// startReview starts a review unless one is running, and returns s.reviewed. It requires s.mu.
func (s *sharedLease) startReview() <-chan struct{} {
	if s.reviewed == nil {
		s.reviewed = make(chan struct{})
		time.AfterFunc(max(reviewRetryInterval-time.Since(s.failedAt), 0), s.review)
	}
	return s.reviewed
}

// review asks the cluster, and tells the holders.
func (s *sharedLease) review() {
	c := s.controller
	s.mu.Lock()
	renewal, invalidations, earlierChecks := !s.lapse.IsZero(), s.invalidations, len(s.checks)
	s.mu.Unlock()

	denialCounts := c.checkReadyIf(renewal)
	q := &inquiry{controller: c, caller: s.caller, info: s.attributes.info(), beforeReview: func(asked check) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.setChecks(append(s.checks, asked))
	}}
	g, err := q.decide(c.ctx, s.attributes.rule())
	if err != nil && !IsUndecided(err) && !denialCounts() {
		err = errDeniedWhileStarting
	}

	s.mu.Lock()
	if IsUndecided(err) && errors.Is(s.failure, errGrantRemoved) {
		err = errGrantRemoved // or an outage would give the removed grant its grace
	}
	failures := s.failures
	s.failure, s.failures = nil, 0
	if err == nil && s.invalidations == invalidations {
		s.grant = g
		s.setChecks(slices.Clone(s.checks[earlierChecks:]))
		if slices.ContainsFunc(s.checks, check.restsOnGraph) {
			c.nodeGrants.Raise()
		}
	} else {
		s.setChecks(s.checks[:earlierChecks])
	}
	switch {
	case err == nil: // if RBAC changed meanwhile it is still lapsed, and will be asked about again
	case !IsUndecided(err):
		s.lost, s.user = err, cmp.Or(q.grant.user, s.user)
		if renewal {
			c.revoked.Add(1)
		}
	case renewal && time.Since(s.lapse) < c.options.OutageGrace:
		s.failure, s.failedAt, s.failures = err, time.Now(), failures+1
	default:
		s.lost = err
	}
	lost, reviewed, wakes := s.lost != nil, s.reviewed, s.holders.wakes()
	s.reviewed = nil
	s.mu.Unlock()

	if lost {
		c.leases.removeIf(s, isLost)
	}
	close(reviewed)
	for _, wake := range wakes {
		wake()
	}
}
