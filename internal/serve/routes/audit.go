package routes

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

// Audit says what to record of requests, and where. The zero value records nothing.
// Bodies are never recorded, whatever level the policy gives.
type Audit struct {
	Sink   audit.Sink
	Policy audit.PolicyRuleEvaluator
}

var longRunning = serverfilters.BasicLongRunningRequestCheck(
	sets.NewString("watch", "proxy"),
	sets.NewString("attach", "exec", "proxy", "log", "portforward"),
)

// record serves a request inside kube-apiserver's audit filter.
func (a Audit) record(w http.ResponseWriter, r *reads.Request, serve func(http.ResponseWriter, *reads.Request)) {
	if a.Sink == nil {
		serve(w, r)
		return
	}
	inner := http.HandlerFunc(func(w http.ResponseWriter, audited *http.Request) {
		r.Request = audited
		serve(w, r)
	})
	filters.WithAuditInit(filters.WithAudit(inner, a.Sink, a.Policy, longRunning)).ServeHTTP(w, describe(r))
}

// refuse answers a request that was not admitted, and records a failed authentication.
func (s *Server) refuse(w http.ResponseWriter, r *reads.Request, err error) {
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.writeAnswer(w, r, &reads.Answer{Failure: err})
	})
	if a := s.options.Audit; a.Sink != nil && apierrors.IsUnauthorized(err) {
		handler = filters.WithAuditInit(filters.WithFailedAuthenticationAudit(handler, a.Sink, a.Policy))
	}
	handler.ServeHTTP(w, describe(r))
}

// describe returns the request with what the audit filters look for in its context.
func describe(r *reads.Request) *http.Request {
	ctx := request.WithReceivedTimestamp(r.Context(), r.Arrived)
	if r.Info != nil {
		ctx = request.WithRequestInfo(ctx, r.Info)
	}
	if r.Caller != nil && r.Caller.User != nil {
		ctx = request.WithUser(ctx, r.Caller.User)
	}
	return r.WithContext(ctx)
}
