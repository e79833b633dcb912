package access

import (
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// maxDecisionAge is how old the decision may be on which a new request is served, unless
	// all that could reverse it is being watched. It is half of the 10 s for which
	// kube-apiserver reuses its own decision about a token, since the two add up.
	maxDecisionAge = 5 * time.Second
	// disputedDecisionAge is how long a decision is used that disagrees with what is being watched.
	// Either the server that made it or the watch is behind. No decision is used for less, so one
	// of this age needs no further check.
	disputedDecisionAge = time.Second
	// lossMemory is how long it is remembered that a permission was taken away. A server
	// that is further behind than that fails its own health checks.
	lossMemory = 2 * time.Minute
)

// A standing says how one of the cluster's decisions compares with what is being watched.
// A greater one is worse.
type standing int8

const (
	// needsNoReview is a decision that follows from who the caller is.
	needsNoReview standing = iota
	// watched is a decision that only a change to the watched objects could reverse.
	watched
	// unwatched is a decision that could be reversed unseen, by a webhook for example.
	unwatched
	// disputed is a decision for which the watched objects give no ground.
	disputed
	// removed is a decision that rests on a grant which was seen to be removed. It is never used.
	removed
)

// errGrantRemoved has a Retry-After, since the answer is about to change.
var errGrantRemoved = func() error {
	err := apierrors.NewServiceUnavailable("the cluster's authorizer still names a grant that has been removed; try again")
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}()

// isRecent reports whether a decision that was asked for at one time may serve a request
// that arrived at another. It calls current only if the standing matters.
func (c *Controller) isRecent(asked, arrived time.Time, current func() standing) bool {
	age := arrived.Sub(asked)
	if age <= disputedDecisionAge {
		return true
	}
	switch current() {
	case needsNoReview:
		return true
	case watched:
		// A gap in the watches may have been a restart of kube-apiserver, with other keys or authorizers.
		return age <= maxDecisionAge || c.rbac.watchedSince(asked)
	case unwatched:
		return age <= maxDecisionAge
	default:
		return false
	}
}

// standingOf judges a check that the cluster has just allowed, for the given reason.
func (c *Controller) standingOf(allowed check, reason string) standing {
	if named, ok := bindingIn(reason); ok {
		return c.rbac.standingOf(allowed, named)
	}
	// The Node authorizer gives no reason.
	if allowed.restsOnGraph() && !c.nodeLosses.get(allowed.reference()).IsZero() {
		return disputed
	}
	return unwatched
}
