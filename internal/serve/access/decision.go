package access

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"time"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
)

// A grant is the cluster's leave for one request.
type grant struct {
	user   user.Info // after impersonation
	reason unique.Handle[string]
	lapse  time.Time
}

// decide takes a request through kube-apiserver's steps: authentication,
// impersonation, authorization. It tells asking of each check before making it.
// In a view, the node itself and the pods that are confined to it are allowed too.
func (c *Controller) decide(ctx context.Context, caller *Caller, info *request.RequestInfo, view string, asking func(check)) (grant, error) {
	g := grant{user: caller.User, lapse: time.Now().Add(c.options.ReauthorizeAfter)}
	if caller.kind == tokenCredential {
		known, err := c.identify(ctx, caller)
		if err != nil {
			return grant{}, err
		}
		if g.user = known.user; known.lapse.Before(g.lapse) {
			g.lapse = known.lapse
		}
	}

	var err error
	if g.user, err = c.impersonate(ctx, caller, g.user, info, asking); err != nil {
		return grant{}, err
	}
	if view != "" && nodeNamed(g.user) == view {
		g.reason = unique.Make("a node may read its own view")
		return g, nil
	}
	if pod := boundPod(g.user); pod != nil && pod.Node == view {
		g.reason, err = c.authorizeLocalPod(ctx, caller, g.user, info, asking)
	} else {
		g.reason, err = c.authorize(ctx, caller, g.user, info, asking)
	}
	return g, err
}

// authorize returns the reason for which u may make a request.
func (c *Controller) authorize(ctx context.Context, caller *Caller, u user.Info, info *request.RequestInfo, asking func(check)) (why unique.Handle[string], err error) {
	attributes, err := filters.GetAuthorizerAttributes(request.WithUser(request.WithRequestInfo(ctx, info), u))
	if err != nil {
		return why, err
	}
	asking(checkOf(attributes))
	allowed, reason, err := c.reviews.access(ctx, caller.Flow(), attributes, info)
	if err == nil && !allowed {
		err = responsewriters.ForbiddenStatusError(attributes, reason)
	}
	return unique.Make(reason), err
}

// impersonate returns the user that a caller, who is u, acts as.
//
// The rules are only to be had as an HTTP filter, so it runs one on a request of
// its own. The filter is new each time, since it would remember its answers.
func (c *Controller) impersonate(ctx context.Context, caller *Caller, u user.Info, info *request.RequestInfo, asking func(check)) (user.Info, error) {
	if caller.impersonation == nil {
		return u, nil
	}

	var unanswered error
	cluster := authorizer.AuthorizerFunc(func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		asking(checkOf(a))
		allowed, reason, err := c.reviews.access(ctx, caller.Flow(), a, info)
		if allowed {
			return authorizer.DecisionAllow, reason, nil
		}
		if err != nil {
			unanswered = err
		}
		return authorizer.DecisionNoOpinion, reason, err
	})
	filter := impersonation.WithImpersonation
	if c.options.ConstrainedImpersonation {
		filter = impersonation.WithConstrainedImpersonation
	}

	var as user.Info
	admit := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { as, _ = request.UserFrom(r.Context()) })
	r, err := http.NewRequestWithContext(request.WithUser(request.WithRequestInfo(ctx, info), u), http.MethodGet, "/", nil)
	if err != nil {
		return nil, err
	}
	r.Header = caller.impersonation.Clone()
	refusal := httptest.NewRecorder()
	filter(admit, cluster, scheme.Codecs).ServeHTTP(refusal, r)

	switch {
	case as != nil:
		return as, nil
	case unanswered != nil:
		return nil, unanswered
	}
	var status apierrors.StatusError
	if err := json.Unmarshal(refusal.Body.Bytes(), &status.ErrStatus); err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return nil, &status
}

// refused reports whether err, from decide, is the cluster's answer rather than
// the lack of one.
func refused(err error) bool {
	return !apierrors.IsServiceUnavailable(err) && !apierrors.IsTooManyRequests(err)
}
