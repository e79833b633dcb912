package access

import (
	"context"
	"maps"
	"slices"
	"time"
	"unique"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"
)

// Grants are where RBAC's bindings let a caller use one verb on one resource. They only say
// what is worth a review: the cluster may deny one, and may allow more.
type Grants struct {
	// Named has a namespace and a name for each. An empty one stands for all.
	Named []cache.ObjectName
	// Known is set if RBAC is being watched, and Complete if the cluster has no other authorizer
	// that could allow more.
	Known, Complete bool
}

// A GrantFinder finds the Grants of one request. One goroutine at a time may use it, and it must be closed.
type GrantFinder struct {
	controller *Controller
	caller     *Caller
	info       *request.RequestInfo
	wake       func()
	subjects   []subject // under which it is registered
}

// NewGrantFinder returns a finder for the verb and resource of info. If wake is not nil it is called,
// and must not block, when the caller may have gained a grant since the last Find. Leases tell of losses.
func (c *Controller) NewGrantFinder(caller *Caller, info *request.RequestInfo, wake func()) *GrantFinder {
	return &GrantFinder{controller: c, caller: caller, info: info, wake: wake}
}

// Find fails with a status if the caller's credential or impersonation does.
func (f *GrantFinder) Find(ctx context.Context) (Grants, error) {
	c := f.controller
	caller, err := c.Verify(ctx, f.caller)
	if err != nil {
		return Grants{}, err
	}
	u, err := c.currentUser(ctx, caller)
	if err != nil {
		return Grants{}, err
	}
	if u, err = c.actingAs(ctx, caller, u, f.info); err != nil {
		return Grants{}, err
	}

	asked := check{user: u, common: unique.Make(commonAttributes{aboutResource: true, verb: f.info.Verb, group: f.info.APIGroup, resource: f.info.Resource})}
	if f.wake != nil {
		c.rbac.register(f, asked.subjects())
	}
	return c.rbac.grantsOf(asked), nil
}

// Close ends the calls to wake. One may still be under way.
func (f *GrantFinder) Close() { f.controller.rbac.register(f, nil) }

// register says whose gains a finder is to hear of from now on.
func (r *rbacState) register(f *GrantFinder, subjects []subject) {
	if slices.Equal(f.subjects, subjects) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, who := range f.subjects {
		if r.finders[who].Delete(f); len(r.finders[who]) == 0 {
			delete(r.finders, who)
		}
	}
	for _, who := range subjects {
		if r.finders[who] == nil {
			r.finders[who] = sets.New[*GrantFinder]()
		}
		r.finders[who].Insert(f)
	}
	f.subjects = subjects
}

// announceBinding wakes the finders of the subjects of a binding that is new or has changed.
func (r *rbacState) announceBinding(b *binding) {
	r.announce(func() []*binding { return []*binding{b} })
}

// announceRole does that for each binding of a role.
func (r *rbacState) announceRole(name cache.ObjectName) {
	r.announce(func() []*binding { return r.policy.bindingsOf(name) })
}

// announce calls bindings under r.mu.
func (r *rbacState) announce(bindings func() []*binding) {
	var woken []*GrantFinder
	r.mu.RLock()
	if len(r.finders) > 0 {
		for _, b := range bindings() {
			for _, s := range b.subjects {
				woken = slices.AppendSeq(woken, maps.Keys(r.finders[b.subjectOf(s)]))
			}
		}
	}
	r.mu.RUnlock()
	for _, f := range woken {
		f.wake()
	}
}

// grantsOf takes a check with no namespace or name.
func (r *rbacState) grantsOf(asked check) Grants {
	r.mu.RLock()
	defer r.mu.RUnlock()
	known := r.watchedSinceLocked(time.Now())
	grants := Grants{Known: known, Complete: known && r.onlyAuthorizer}
	byRole := map[cache.ObjectName][]string{}
	for _, b := range r.policy.bindings {
		if !b.names(asked.user) {
			continue
		}
		names, seen := byRole[b.role]
		if !seen {
			names = namesAllowed(asked, r.policy.roles[b.role])
			byRole[b.role] = names
		}
		for _, name := range names {
			grants.Named = append(grants.Named, cache.ObjectName{Namespace: b.namespace, Name: name})
		}
	}
	return grants
}

// namesAllowed returns the names for which some rules allow a check, or only the empty name if they allow all.
func namesAllowed(asked check, rules []rbacv1.PolicyRule) (names []string) {
	for _, rule := range rules {
		listed := rule.ResourceNames
		switch rule.ResourceNames = nil; {
		case !asked.allowedBy([]rbacv1.PolicyRule{rule}):
		case len(listed) == 0:
			return []string{""}
		default:
			names = append(names, listed...)
		}
	}
	return names
}
