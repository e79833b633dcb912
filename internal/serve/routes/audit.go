package routes

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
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

// serve passes an admitted request on, inside kube-apiserver's audit filter.
func (a Audit) serve(w *Response, r *reads.Request, next Handler) {
	a.record(w.ResponseWriter, r, func(audited http.ResponseWriter) {
		w.ResponseWriter = audited
		utilnet.AppendForwardedForHeader(r.Request) // after the filter has read the header
		next(w, r)
	})
}

// record calls serve inside the filter, with the writer from which that learns the status.
func (a Audit) record(w http.ResponseWriter, r *reads.Request, serve func(http.ResponseWriter)) {
	if a.Sink == nil {
		serve(w)
		return
	}
	inner := http.HandlerFunc(func(w http.ResponseWriter, audited *http.Request) {
		r.Request = audited
		serve(w)
	})
	filters.WithAuditInit(filters.WithAudit(inner, a.Sink, a.Policy, longRunning)).ServeHTTP(w, describe(r))
}

// refuse answers a request that was not admitted, and records a failed authentication.
func (a Audit) refuse(w *Response, r *reads.Request, err error) {
	var handler http.Handler = http.HandlerFunc(func(audited http.ResponseWriter, _ *http.Request) {
		w.ResponseWriter = audited
		w.Fail(r, err)
	})
	if a.Sink != nil && apierrors.IsUnauthorized(err) {
		handler = filters.WithAuditInit(filters.WithFailedAuthenticationAudit(handler, a.Sink, a.Policy))
	}
	handler.ServeHTTP(w.ResponseWriter, describe(r))
}

// Operation returns what serve answers to a request that is part of w's own, as an operation
// of the bulk API is. That request is audited and counted as if it stood alone. Operation
// writes nothing, and may be called from several goroutines at once.
func (w *Response) Operation(r *reads.Request, serve func(*reads.Request) *reads.Answer) *reads.Answer {
	var answer *reads.Answer
	w.server.options.Audit.record(discardedResponse{}, r, func(audited http.ResponseWriter) {
		code := http.StatusOK
		if answer = serve(r); answer.Failure != nil {
			code = int(responsewriters.ErrorToAPIStatus(answer.Failure).Code)
		}
		audited.WriteHeader(code)
	})
	if answer == nil {
		answer = &reads.Answer{Failure: apierrors.NewInternalError(errors.New("failed to store the audit event"))}
	}
	w.Count(r, answer)
	return answer
}

// A discardedResponse is where the audit filter sees an operation's status written.
type discardedResponse struct{}

func (discardedResponse) Header() http.Header         { return http.Header{} }
func (discardedResponse) Write(p []byte) (int, error) { return len(p), nil }
func (discardedResponse) WriteHeader(int)             {}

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
