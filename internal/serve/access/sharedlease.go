package access

import (
	"slices"
	"sync"
	"time"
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
// Lock order: leaseTable.mu, then sharedLease.mu.
type sharedLease struct {
	controller *Controller
	key        digest
	caller     *Caller
	attributes requestAttributes

	mu sync.Mutex // guards the fields below
	grant
	checks        []check       // that the grant rests on, and those that a running review has made
	outage        error         // why the last review got no answer; nil outside grace
	lost          error         // why it is lost
	invalidations int           // counted, so that a review can tell that RBAC changed while it ran
	reviewed      chan struct{} // closed when the running review ends; nil if there is none
	retryAt       time.Time     // in the future only just after a review that settled nothing
	holders       holders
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
	case s.outage != nil && age < s.controller.options.OutageGrace:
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
	case time.Now().After(s.retryAt):
		return time.Time{}, nil
	case until.IsZero():
		return time.Time{}, errDeniedWhileStarting
	default:
		return until, nil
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
	if s.reviewed == nil {
		s.reviewed = make(chan struct{})
		time.AfterFunc(time.Until(s.retryAt), s.review)
	}
	return s.reviewed
}

// review asks the cluster, and tells the holders.
func (s *sharedLease) review() {
	c := s.controller
	s.mu.Lock()
	renewal, invalidations, earlierChecks := !s.lapse.IsZero(), s.invalidations, len(s.checks)
	s.mu.Unlock()

	// A first request may get whatever the upstream would have answered, but a
	// server that is still starting must not end a watch.
	denialCounts := !renewal || c.upstream.Ready()
	q := &inquiry{controller: c, caller: s.caller, info: s.attributes.info(), beforeReview: func(asked check) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.checks = append(s.checks, asked)
	}}
	g, err := q.decide(c.ctx, s.attributes.rule())

	s.mu.Lock()
	inGrace := renewal && time.Since(s.lapse) < c.options.OutageGrace
	s.outage = nil
	if err == nil && s.invalidations == invalidations {
		s.grant, s.checks = g, slices.Clone(s.checks[earlierChecks:])
		if slices.ContainsFunc(s.checks, check.restsOnGraph) {
			c.nodeGrants.Raise()
		}
	} else {
		s.checks = s.checks[:earlierChecks]
	}
	switch {
	case err == nil: // if RBAC changed meanwhile it is still lapsed, and will be asked about again
	case refused(err) && denialCounts:
		s.lost = err
		if renewal {
			c.revoked.Add(1)
		}
	case inGrace && refused(err):
		// The server denied this while it was not ready. Deliver nothing until a ready one answers.
		s.retryAt = time.Now().Add(reviewRetryInterval)
	case inGrace:
		s.outage, s.retryAt = err, time.Now().Add(reviewRetryInterval)
	case refused(err):
		s.lost = errDeniedWhileStarting
	default:
		s.lost = err
	}
	lost, reviewed, wakes := s.lost != nil, s.reviewed, s.holders.wakes()
	s.reviewed = nil
	s.mu.Unlock()

	if lost {
		c.leases.remove(s)
	}
	close(reviewed)
	for _, wake := range wakes {
		wake()
	}
}
