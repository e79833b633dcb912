package access

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// ActingUser returns whom a caller acts as in a request, which is the caller itself
// unless it impersonates another.
func (c *Controller) ActingUser(ctx context.Context, caller *Caller, info *request.RequestInfo) (user.Info, error) {
	caller, err := c.Verify(ctx, caller)
	if err != nil {
		return nil, err
	}
	return c.actingAs(ctx, caller, caller.User, info)
}

// actingAs is ActingUser for a caller whose credential names u.
func (c *Controller) actingAs(ctx context.Context, caller *Caller, u user.Info, info *request.RequestInfo) (user.Info, error) {
	q := &inquiry{controller: c, caller: caller, info: info}
	u, err := q.impersonate(ctx, u)
	if err == nil && q.grant.standing == removed {
		return nil, errGrantRemoved
	}
	return u, err
}

// Identity returns as whom a caller's request is forwarded. Impersonation cannot
// be nested, so that of a caller with a certificate is decided here.
func (c *Controller) Identity(ctx context.Context, caller *Caller, info *request.RequestInfo) (upstream.Identity, error) {
	if caller.kind != certificateCredential {
		return upstream.Identity{Token: caller.token, Impersonation: caller.impersonation}, nil
	}
	as, err := c.ActingUser(ctx, caller, info)
	return upstream.Identity{User: as}, err
}

// impersonate returns the user that the caller, who is u, acts as.
func (q *inquiry) impersonate(ctx context.Context, u user.Info) (user.Info, error) {
	if q.caller.impersonation == nil {
		return u, nil
	}
	switch constrained, err := q.controller.constrained.isOn(q.controller.upstream); {
	case err != nil:
		return nil, err
	case constrained:
		return q.runFilter(ctx, u, impersonation.WithConstrainedImpersonation)
	default:
		return q.runFilter(ctx, u, impersonation.WithImpersonation)
	}
}

// An impersonationFeature remembers for a moment whether the cluster has the feature gate
// ConstrainedImpersonation on. Reviews allow its verbs either way. The zero value works.
type impersonationFeature struct {
	mu    sync.Mutex // admits one check at a time, and guards the fields below
	on    bool
	asked time.Time
}

func (f *impersonationFeature) isOn(client *upstream.Client) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if now := time.Now(); now.Sub(f.asked) > maxDecisionAge {
		on, err := client.HasConstrainedImpersonation()
		if upstream.IsOutage(err) {
			return false, away(err)
		} else if err != nil {
			return false, upstream.Unavailable(err)
		}
		f.on, f.asked = on, now
	}
	return f.on, nil
}

type impersonationFilter func(http.Handler, authorizer.UnconditionalAuthorizer, runtime.NegotiatedSerializer) http.Handler

// runFilter applies kube-apiserver's rules for impersonation. They are only to be had as an
// HTTP filter, so it runs one on a request of its own. The filter is new each time, since
// it would remember its answers.
func (q *inquiry) runFilter(ctx context.Context, u user.Info, filter impersonationFilter) (user.Info, error) {
	var unanswered error
	cluster := authorizer.AuthorizerFunc(func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		allowed, reason, err := q.review(ctx, a)
		if allowed {
			return authorizer.DecisionAllow, reason, nil
		}
		if err != nil {
			unanswered = err
		}
		return authorizer.DecisionNoOpinion, reason, err
	})

	var as user.Info
	admit := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { as, _ = request.UserFrom(r.Context()) })
	r, err := http.NewRequestWithContext(request.WithUser(request.WithRequestInfo(ctx, q.info), u), http.MethodGet, "/", nil)
	if err != nil {
		return nil, err
	}
	r.Header = q.caller.impersonation.Clone()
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
