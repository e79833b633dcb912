package access

import (
	"slices"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/cache"
)

// rbacResources is the number of resources that make up RBAC.
const rbacResources = 4

// An rbacState is what is known of the cluster's RBAC. It is safe for concurrent use.
type rbacState struct {
	mu     sync.RWMutex // guards the fields below
	policy policy
	losses []recentLoss // oldest first
	// since has the time from which each resource has been watched without a gap, or zero.
	since [rbacResources]time.Time
	// onlyAuthorizer is set if the cluster is known to have no authorizer that could overrule RBAC.
	onlyAuthorizer bool
	finders        map[subject]sets.Set[*GrantFinder]
}

type recentLoss struct {
	*loss
	at time.Time
}

func newRBACState() *rbacState {
	return &rbacState{
		policy:  policy{roles: map[cache.ObjectName][]rbacv1.PolicyRule{}, bindings: map[cache.ObjectName]*binding{}},
		finders: map[subject]sets.Set[*GrantFinder]{},
	}
}

// update calls change, and remembers and returns the loss that it returns, if any.
func (r *rbacState) update(change func(*policy) *loss) *loss {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := change(&r.policy)
	if l != nil {
		r.losses = append(r.losses, recentLoss{l, time.Now()})
	}
	return l
}

func (r *rbacState) forgetLosses(before time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.losses = slices.DeleteFunc(r.losses, func(l recentLoss) bool { return l.at.Before(before) })
}

func (r *rbacState) setFollowing(resource int, following bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since[resource] = (time.Time{}); following {
		r.since[resource] = time.Now()
	}
}

func (r *rbacState) setOnlyAuthorizer(onlyAuthorizer bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.onlyAuthorizer && !onlyAuthorizer { // the decisions so far can no longer count as watched
		for i, since := range r.since {
			if !since.IsZero() {
				r.since[i] = time.Now()
			}
		}
	}
	r.onlyAuthorizer = onlyAuthorizer
}

// watchedSince reports whether RBAC has been watched without a gap since t.
func (r *rbacState) watchedSince(t time.Time) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.watchedSinceLocked(t)
}

// watchedSinceLocked is watchedSince for a caller that holds r.mu.
func (r *rbacState) watchedSinceLocked(t time.Time) bool {
	return !slices.ContainsFunc(r.since[:], func(since time.Time) bool { return since.IsZero() || since.After(t) })
}

// standingOf judges a check that the cluster has just allowed because of the named binding.
func (r *rbacState) standingOf(allowed check, named cache.ObjectName) standing {
	r.mu.RLock()
	defer r.mu.RUnlock()
	switch backed := r.policy.allows(allowed, named); {
	case backed && r.onlyAuthorizer:
		return watched
	case backed:
		return unwatched
	case slices.ContainsFunc(r.losses, func(l recentLoss) bool { return l.affects(allowed) }):
		return removed
	case r.watchedSinceLocked(time.Now()):
		return disputed
	default:
		return unwatched
	}
}

func (r *rbacState) isOnlyAuthorizer() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.onlyAuthorizer
}

// mayAllow returns a function that reports whether the cluster could allow one of a user's checks,
// by RBAC as it is now. If that is not watched, or is not the only authorizer, it could allow any.
func (r *rbacState) mayAllow(u user.Info) func(check) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if !r.onlyAuthorizer || !r.watchedSinceLocked(time.Now()) {
		return func(check) bool { return true }
	}
	rules := map[string][]rbacv1.PolicyRule{} // by namespace
	for _, b := range r.policy.bindings {
		if b.names(u) {
			rules[b.namespace] = append(rules[b.namespace], r.policy.roles[b.role]...)
		}
	}
	return func(c check) bool {
		return c.allowedBy(rules[metav1.NamespaceAll]) || c.allowedBy(rules[c.namespace()])
	}
}
