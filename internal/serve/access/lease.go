package access

import (
	"context"
	"slices"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// outageRetryInterval spaces the reviews of one lease while they get no answer.
const outageRetryInterval = 500 * time.Millisecond

// forever is the horizon of a valid lease.
var forever = time.Now().AddDate(200, 0, 0)

// A lease is the cluster's permission for one request. All requests with the same
// credential and attributes share it. It is in one of four states:
//
//	valid    until lapse: anything may be sent
//	lapsed   nothing may be sent until it has been reviewed
//	in grace the review got no answer: what is older than lapse may be sent
//	lost     for good, and out of the table
//
// Lock order: leaseTable.mu, then lease.mu.
type lease struct {
	controller *Controller
	key        digest
	caller     *Caller
	question   question

	mu sync.Mutex // guards the fields below
	grant
	checks     []check // behind the grant, and those that a running review has made
	outage     error   // why the last review got no answer; nil outside grace
	lost       error
	suspicions int           // so that a review can tell that RBAC changed under it
	reviewed   chan struct{} // closed when the running review ends; nil if there is none
	retryAt    time.Time     // ahead only just after a review that settled nothing
	holders    holders
}

// A Lease is one request's hold on a permission.
type Lease struct {
	shared *lease
	wake   func()
	index  int // in shared.holders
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

// Authorize returns a lease on the request that info describes, which the caller
// must release. It fails with the status that the request is to get.
//
// If wake is not nil it is called, and must not block, whenever the lease has been
// reviewed. Such a lease is also reviewed when RBAC changes, without being asked.
//
// If view is not empty, the request reads a narrowed resource in that node's view.
func (c *Controller) Authorize(ctx context.Context, caller *Caller, info *request.RequestInfo, view string, wake func()) (*Lease, error) {
	// A token that has expired or been refused may have left leases behind.
	if err := caller.Verified(); err != nil {
		return nil, err
	}
	l := c.leases.hold(c, caller, info, view, wake)
	if _, err := l.Await(ctx); err != nil {
		l.Release()
		audit.AddAuditAnnotation(ctx, "authorization.k8s.io/decision", "forbid")
		return nil, err
	}

	l.shared.mu.Lock()
	g := l.shared.grant
	l.shared.mu.Unlock()
	audit.AddAuditAnnotations(ctx, "authorization.k8s.io/decision", "allow", "authorization.k8s.io/reason", g.reason.Value())
	if caller.impersonation != nil {
		audit.LogImpersonatedUser(ctx, g.user, "")
	}
	return l, nil
}

// Horizon returns the time up to which changes may be sent now. It is far ahead
// for a valid lease and zero for a lapsed one. For a lost lease it returns why.
func (l *Lease) Horizon() (time.Time, error) {
	s := l.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.horizon()
}

func (s *lease) horizon() (time.Time, error) {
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

// Renew says that something is waiting beyond the horizon. It does not block.
func (l *Lease) Renew() { l.shared.renew() }

// Await returns the horizon once it is not zero, having a lapsed lease reviewed.
func (l *Lease) Await(ctx context.Context) (time.Time, error) {
	for {
		if horizon, err := l.shared.verdict(); err != nil || !horizon.IsZero() {
			return horizon, err
		}
		if reviewed := l.shared.renew(); reviewed != nil {
			select {
			case <-reviewed:
			case <-ctx.Done():
				return time.Time{}, upstream.Unavailable(ctx.Err())
			}
		}
	}
}

// verdict returns what a request gets now, or nothing if it is to wait for a review.
func (s *lease) verdict() (time.Time, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	horizon, err := s.horizon()
	switch {
	case err != nil || horizon.Equal(forever):
		return horizon, err
	case time.Now().After(s.retryAt):
		return time.Time{}, nil
	case horizon.IsZero():
		return time.Time{}, errUnsettled
	default:
		return horizon, nil
	}
}

// Release lets go of the lease, and must be called once. A call to wake may still be under way.
func (l *Lease) Release() {
	s := l.shared
	s.mu.Lock()
	s.holders.remove(l)
	s.mu.Unlock()
	if s.bulky() {
		s.controller.leases.removeUnlessHeld(s)
	}
}

// renew has a lease reviewed unless it is valid or lost. It returns a channel
// that is closed after the review, or nil if none is needed.
func (s *lease) renew() <-chan struct{} {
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
func (s *lease) review() {
	c := s.controller
	s.mu.Lock()
	renewal, suspicions, earlierChecks := !s.lapse.IsZero(), s.suspicions, len(s.checks)
	s.mu.Unlock()

	// A first request may get whatever the upstream would have answered, but a
	// server that is still starting must not end a watch.
	settled := !renewal || c.upstream.Ready()
	g, err := c.decide(c.ctx, s.caller, s.question.info(), s.question.view(), func(asked check) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.checks = append(s.checks, asked)
	})

	s.mu.Lock()
	inGrace := renewal && time.Since(s.lapse) < c.options.OutageGrace
	s.outage = nil
	if err == nil && s.suspicions == suspicions {
		s.grant, s.checks = g, slices.Clone(s.checks[earlierChecks:])
		if slices.ContainsFunc(s.checks, check.restsOnGraph) {
			c.nodeGrants.Raise()
		}
	} else {
		s.checks = s.checks[:earlierChecks]
	}
	switch {
	case err == nil: // if RBAC changed meanwhile it is still lapsed, and will be asked about again
	case refused(err) && settled:
		s.lost = err
		if renewal {
			c.revoked.Add(1)
		}
	case inGrace && refused(err):
		s.retryAt = time.Now().Add(outageRetryInterval) // too doubtful even for grace
	case inGrace:
		s.outage, s.retryAt = err, time.Now().Add(outageRetryInterval)
	case refused(err):
		s.lost = errUnsettled
	default:
		s.lost = err
	}
	lost, reviewed, wakes := s.lost != nil, s.reviewed, s.wakes()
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

func (s *lease) wakes() []func() {
	var wakes []func()
	for _, holder := range s.holders {
		if holder.wake != nil {
			wakes = append(wakes, holder.wake)
		}
	}
	return wakes
}
