package access

import (
	"context"
	"errors"
	"strings"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A grant is the cluster's permission for one request.
type grant struct {
	authenticated user.Info // whom the credential named
	user          user.Info // after impersonation
	reason        unique.Handle[string]
	asked         time.Time
	lapse         time.Time // when it must be asked for again
	standing      standing  // the worst of its checks
	constrained   bool      // as in Lease.Constrained
	outsideView   bool      // as in Decision
}

// An inquiry is the reviews that are made to decide one request.
type inquiry struct {
	controller *Controller
	caller     *Caller
	info       *request.RequestInfo
	// beforeReview, if set, is told of each check before it is sent.
	beforeReview func(check)

	grant  grant     // so far
	oldest time.Time // when the oldest of the cluster's answers that it rests on was asked for
}

func (q *inquiry) restOn(asked time.Time) {
	if asked.Before(q.oldest) {
		q.oldest = asked
	}
}

// decide takes a request through kube-apiserver's steps: authentication, impersonation
// and authorization. If rule is not nil, it takes the place of the last.
func (q *inquiry) decide(ctx context.Context, rule Rule) (grant, error) {
	c, g := q.controller, &q.grant
	g.asked = time.Now()
	q.oldest = g.asked
	authenticated, asOf, err := c.reauthenticate(ctx, q.caller)
	if err != nil {
		return grant{}, err
	}
	q.restOn(asOf)
	if g.user, err = q.impersonate(ctx, authenticated); err != nil {
		return grant{}, err
	}

	review := func(info *request.RequestInfo) (string, error) { return q.authorize(ctx, g.user, info) }
	var decision Decision
	if rule == nil {
		decision.Reason, err = review(q.info)
	} else {
		decision, err = rule.Decide(g.user, q.info, review)
	}
	switch g.lapse = q.oldest.Add(c.options.ReauthorizeAfter); {
	case err != nil:
		return grant{}, err
	case g.standing == removed:
		return grant{}, errGrantRemoved
	case g.standing == disputed && time.Until(g.lapse) > disputedDecisionAge:
		g.lapse = time.Now().Add(disputedDecisionAge)
	}
	g.authenticated, g.reason, g.outsideView = authenticated, unique.Make(decision.Reason), decision.OutsideView
	return *g, nil
}

// authorize returns the reason for which u may make a request.
func (q *inquiry) authorize(ctx context.Context, u user.Info, info *request.RequestInfo) (reason string, err error) {
	attributes, err := authorizerAttributes(ctx, u, info)
	if err != nil {
		return "", err
	}
	allowed, reason, err := q.review(ctx, attributes)
	if err == nil && !allowed {
		err = responsewriters.ForbiddenStatusError(attributes, reason)
	}
	return reason, err
}

func authorizerAttributes(ctx context.Context, u user.Info, info *request.RequestInfo) (authorizer.Attributes, error) {
	return filters.GetAuthorizerAttributes(request.WithUser(request.WithRequestInfo(ctx, info), u))
}

// review decides one check, as a rule by a SubjectAccessReview.
func (q *inquiry) review(ctx context.Context, a authorizer.Attributes) (allowed bool, reason string, err error) {
	asked := checkOf(a)
	if q.beforeReview != nil {
		q.beforeReview(asked)
	}
	defer q.awaitFirstNodeRead(ctx, asked)()
	if seen, allowed := q.allowedByGraph(ctx, asked); allowed {
		q.restOn(seen)
		q.grant.standing = max(q.grant.standing, unwatched)
		return true, "a pod on the node refers to it", nil
	}
	allowed, reason, err = q.controller.reviews.access(ctx, q.caller.Flow(), a, q.info)
	if allowed {
		q.noteNodeRead(asked, reason)
		q.grant.standing = max(q.grant.standing, q.controller.standingOf(asked, reason))
		q.grant.constrained = q.grant.constrained || strings.HasPrefix(a.GetVerb(), "impersonate:")
	}
	return allowed, reason, err
}

// IsUndecided reports whether an error of this package is the lack of an answer from the
// cluster, rather than its refusal.
func IsUndecided(err error) bool {
	return apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err)
}

// MayForward reports whether an error is the upstream's failure to answer the gateway, so that
// the caller's own request may fare better. A 429 for one of the gateway's limits is not: all that
// those hold back would follow it. Nor is, for a watch, an answer that is not believed, since the
// same server would repeat it.
func MayForward(err error, watch bool) bool {
	return (apierrors.IsServiceUnavailable(err) || errors.Is(err, errReviewThrottled)) && (!watch || !withholds(err))
}
