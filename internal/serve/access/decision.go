package access

import (
	"context"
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
	user   user.Info // after impersonation
	reason unique.Handle[string]
	lapse  time.Time // when it must be asked for again
}

// An inquiry is the reviews that are made to decide one request.
type inquiry struct {
	controller *Controller
	caller     *Caller
	info       *request.RequestInfo
	// beforeReview, if set, is told of each check before it is sent.
	beforeReview func(check)
}

// decide takes a request through kube-apiserver's steps: authentication, impersonation
// and authorization. If rule is not nil, it takes the place of the last.
func (q *inquiry) decide(ctx context.Context, rule Rule) (g grant, err error) {
	c := q.controller
	g = grant{user: q.caller.User, lapse: time.Now().Add(c.options.ReauthorizeAfter)}
	if q.caller.kind == tokenCredential {
		known, err := c.identify(ctx, q.caller)
		if err != nil {
			return grant{}, err
		}
		if g.user = known.user; known.lapse.Before(g.lapse) {
			g.lapse = known.lapse
		}
	}
	if g.user, err = q.impersonate(ctx, g.user); err != nil {
		return grant{}, err
	}

	review := func(info *request.RequestInfo) (string, error) { return q.authorize(ctx, g.user, info) }
	var decision Decision
	if rule == nil {
		decision.Reason, err = review(q.info)
	} else {
		decision, err = rule.Decide(g.user, q.info, review)
	}
	g.reason = unique.Make(decision.Reason)
	return g, err
}

// authorize returns the reason for which u may make a request.
func (q *inquiry) authorize(ctx context.Context, u user.Info, info *request.RequestInfo) (reason string, err error) {
	attributes, err := filters.GetAuthorizerAttributes(request.WithUser(request.WithRequestInfo(ctx, info), u))
	if err != nil {
		return "", err
	}
	allowed, reason, err := q.review(ctx, attributes)
	if err == nil && !allowed {
		err = responsewriters.ForbiddenStatusError(attributes, reason)
	}
	return reason, err
}

// review sends one SubjectAccessReview.
func (q *inquiry) review(ctx context.Context, a authorizer.Attributes) (allowed bool, reason string, err error) {
	if q.beforeReview != nil {
		q.beforeReview(checkOf(a))
	}
	return q.controller.reviews.access(ctx, q.caller.Flow(), a, q.info)
}

// refused reports whether err, from decide, is the cluster's answer rather than
// the lack of one.
func refused(err error) bool {
	return !apierrors.IsServiceUnavailable(err) && !apierrors.IsTooManyRequests(err)
}
