package access

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// forever is the time until which a valid lease is confirmed.
var forever = time.Now().AddDate(200, 0, 0)

// A Lease is one request's hold on a permission. One goroutine at a time may use it.
type Lease struct {
	asked  requestAttributes // of the request; those of shared may be wider
	shared *sharedLease
	wake   func()
	guard  Guard // nil if there is none
	index  int   // in shared.holders
}

// Authorize returns a lease on the request that info describes, which the caller
// must release. It fails with the status that the request is to get. rule is nil for
// kube-apiserver's own.
//
// If wake is not nil it is called, and must not block, whenever the lease has been
// reviewed. Such a lease is also reviewed when RBAC changes, without being asked.
func (c *Controller) Authorize(ctx context.Context, caller *Caller, info *request.RequestInfo, rule Rule, wake func()) (*Lease, error) {
	caller, err := c.Verify(ctx, caller)
	if err != nil {
		return nil, err
	}
	u, err := c.currentUser(ctx, caller)
	if err != nil {
		return nil, err
	}
	l := &Lease{asked: attributesOf(info, rule), wake: wake}
	if err := c.acquire(ctx, l, caller, u); err != nil {
		if apierrors.IsForbidden(err) {
			audit.AddAuditAnnotation(ctx, "authorization.k8s.io/decision", "forbid")
		}
		return nil, err
	}

	g := l.shared.currentGrant()
	audit.AddAuditAnnotations(ctx, "authorization.k8s.io/decision", "allow", "authorization.k8s.io/reason", g.reason.Value())
	if caller.impersonation != nil {
		audit.LogImpersonatedUser(ctx, g.user, "")
	}
	return l, nil
}

// Check is Authorize for a request that is answered at once, and so needs no lease.
func (c *Controller) Check(ctx context.Context, caller *Caller, info *request.RequestInfo) error {
	l, err := c.Authorize(ctx, caller, info, nil, nil)
	if err == nil {
		l.Release()
	}
	return err
}

// User returns whom the lease was granted to, after any impersonation.
func (l *Lease) User() user.Info { return l.shared.currentGrant().user }

// Constrained reports whether the caller may act as User only by constrained impersonation.
func (l *Lease) Constrained() bool { return l.shared.currentGrant().constrained }

// OutsideView returns that field of the Decision of the lease's rule.
func (l *Lease) OutsideView() bool { return l.shared.currentGrant().outsideView }

// SetGuard makes the lease hold only for as long as g has no objection.
func (l *Lease) SetGuard(g Guard) { l.guard = g }

// ConfirmedUntil returns the time up to which the caller's access is confirmed: it may be
// sent the changes that were made until then. That is far ahead for a valid lease, and zero
// for a lapsed one. For a lease that is lost it returns why.
func (l *Lease) ConfirmedUntil() (time.Time, error) {
	return l.confirm(func(s *sharedLease) (time.Time, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.confirmedUntil()
	})
}

// confirm asks the lease that serves l, which is a narrower one if a wide one has been refused.
func (l *Lease) confirm(ask func(*sharedLease) (time.Time, error)) (time.Time, error) {
	until, err := ask(l.shared)
	for err != nil && l.shared.attributes != l.asked && apierrors.IsForbidden(err) {
		if err := l.narrow(); err != nil {
			return time.Time{}, err
		}
		until, err = ask(l.shared)
	}
	if err == nil && l.guard != nil {
		err = l.guard.Check()
	}
	return until, err
}

// CannotBeRenewed reports whether the lease's reviews keep failing for a reason of the gateway's
// own, so that the upstream may well serve the caller itself.
func (l *Lease) CannotBeRenewed() bool {
	s := l.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failures > 1 && MayForward(s.failure, true) && !isAway(s.failure) && !isWebhookDown(s.failure)
}

// Await is ConfirmedUntil, but has a lapsed lease reviewed and waits for the outcome.
func (l *Lease) Await(ctx context.Context) (time.Time, error) {
	for {
		if until, err := l.confirm((*sharedLease).forRequest); err != nil || !until.IsZero() {
			return until, err
		}
		if err := l.shared.controller.awaitReview(ctx, l.shared.renew()); err != nil {
			return time.Time{}, err
		}
	}
}

// awaitReview takes nil for a review that is not needed.
func (c *Controller) awaitReview(ctx context.Context, reviewed <-chan struct{}) error {
	if reviewed == nil {
		return nil
	}
	_, err := upstream.Await(ctx, reviewed, c.reviews.progress.StalledFor)
	return err
}

// Renew says that a change is waiting which is later than ConfirmedUntil. It does not block.
func (l *Lease) Renew() { l.shared.renew() }

// Release lets go of the lease, and must be called once. A call to wake may still be under way.
func (l *Lease) Release() {
	if l.guard != nil {
		l.guard.Close()
	}
	l.letGo()
}

func (l *Lease) letGo() {
	s := l.shared
	s.mu.Lock()
	s.holders.remove(l)
	s.mu.Unlock()
	if tooLargeToKeep(s.caller, s.attributes) {
		s.controller.leases.removeIf(s, unheld)
	}
}
