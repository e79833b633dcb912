package access

import (
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// A Rule authorizes a request in place of the one review that kube-apiserver would make
// for it. A view has one, since it admits callers that the cluster would not.
//
// A Rule must be comparable, and requests share a lease only if theirs are equal. It is applied
// again whenever its lease is reviewed.
type Rule interface {
	// Decide allows a request of the user u, or fails with an error that review gave.
	Decide(u user.Info, info *request.RequestInfo, review Review) (Decision, error)
}

// A Review asks the cluster whether the caller may make a request, and returns the
// authorizer's reason. It fails with a 403, or with a 429 or 503 if it got no answer.
type Review func(*request.RequestInfo) (reason string, err error)

// A Decision is how a Rule has allowed a request.
type Decision struct {
	// Reason goes into the audit log.
	Reason string
	// OutsideView says that the caller is allowed only because it may make the same request
	// outside the view.
	OutsideView bool
}

// A Guard is a further condition of one request's lease, which its holder checks
// without asking the cluster.
type Guard interface {
	// Check returns why the caller may read no more, or nil. It must not block.
	Check() error
	// Close is called when the lease is released.
	Close()
}
