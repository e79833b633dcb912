package access

import (
	"context"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/follow"
)

// authorizerLag is how long after a change the leases are reviewed once more. The
// upstream's authorizer may hear of the change later than the gateway does.
const authorizerLag = time.Second

// followRBAC has leases reviewed when RBAC changes in a way that could take them away.
func (c *Controller) followRBAC(ctx context.Context, started func()) {
	var mu sync.Mutex // guards p and starting
	p := &policy{roles: map[cache.ObjectName][]rbacv1.PolicyRule{}, bindings: map[cache.ObjectName]*binding{}}
	starting := 4
	oneStarted := func() {
		mu.Lock()
		starting--
		last := starting == 0
		mu.Unlock()
		if last {
			started()
		}
	}

	// actOn has the leases reviewed that are affected by the loss which find returns, if any.
	actOn := func(find func() *loss) *loss {
		mu.Lock()
		l := find()
		mu.Unlock()
		if l != nil {
			go c.reviewAll(c.leases.invalidate(l.affects))
		}
		return l
	}
	change := func(record func() *loss) {
		if l := actOn(record); l != nil {
			time.AfterFunc(authorizerLag, func() { actOn(func() *loss { return p.widened(*l) }) })
		}
	}
	setRole := func(role metav1.Object, rules []rbacv1.PolicyRule) {
		change(func() *loss { return p.setRole(cache.MetaObjectToName(role), rules, true) })
	}
	deleteRole := func(name cache.ObjectName) { change(func() *loss { return p.setRole(name, nil, false) }) }
	setBinding := func(b metav1.Object, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		change(func() *loss {
			return p.setBinding(cache.MetaObjectToName(b), newBinding(b.GetNamespace(), role, subjects))
		})
	}
	deleteBinding := func(name cache.ObjectName) { change(func() *loss { return p.setBinding(name, nil) }) }

	client := c.cluster.RbacV1()
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() {
		follow.Run(ctx, client.Roles(metav1.NamespaceAll), "", follow.Handler[*rbacv1.Role]{
			Set: func(r *rbacv1.Role) { setRole(r, r.Rules) }, Delete: deleteRole, Started: oneStarted,
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.ClusterRoles(), "", follow.Handler[*rbacv1.ClusterRole]{
			Set: func(r *rbacv1.ClusterRole) { setRole(r, r.Rules) }, Delete: deleteRole, Started: oneStarted,
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.RoleBindings(metav1.NamespaceAll), "", follow.Handler[*rbacv1.RoleBinding]{
			Set: func(b *rbacv1.RoleBinding) { setBinding(b, b.RoleRef, b.Subjects) }, Delete: deleteBinding, Started: oneStarted,
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.ClusterRoleBindings(), "", follow.Handler[*rbacv1.ClusterRoleBinding]{
			Set: func(b *rbacv1.ClusterRoleBinding) { setBinding(b, b.RoleRef, b.Subjects) }, Delete: deleteBinding, Started: oneStarted,
		})
	})
}
