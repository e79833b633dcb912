package access

import (
	"context"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/kube/follow"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const (
	// authorizerLag is how long after a change the leases are reviewed once more. The
	// upstream's authorizer may hear of the change later than the gateway does.
	authorizerLag = time.Second
	// authorizersInterval spaces the checks for other authorizers than RBAC, which
	// kube-apiserver can be given without a restart.
	authorizersInterval = time.Minute
)

// followRBAC has leases reviewed when RBAC changes in a way that could take them away.
func (c *Controller) followRBAC(ctx context.Context, started func()) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { wait.UntilWithContext(ctx, c.checkAuthorizers, authorizersInterval) })

	oneStarted := afterCalls(rbacResources, started)
	following := func(resource int) func(bool) { return func(is bool) { c.rbac.setFollowing(resource, is) } }
	setRole := func(role metav1.Object, rules []rbacv1.PolicyRule) {
		c.changeRBAC(func(p *policy) *loss { return p.setRole(cache.MetaObjectToName(role), rules, true) })
		c.rbac.announceRole(cache.MetaObjectToName(role))
	}
	deleteRole := func(name cache.ObjectName) {
		c.changeRBAC(func(p *policy) *loss { return p.setRole(name, nil, false) })
	}
	setBinding := func(b metav1.Object, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		changed := newBinding(b.GetNamespace(), role, subjects)
		c.changeRBAC(func(p *policy) *loss { return p.setBinding(cache.MetaObjectToName(b), changed) })
		c.rbac.announceBinding(changed)
	}
	deleteBinding := func(name cache.ObjectName) {
		c.changeRBAC(func(p *policy) *loss { return p.setBinding(name, nil) })
	}

	client := c.cluster.RbacV1()
	running.Go(func() {
		follow.Run(ctx, client.Roles(metav1.NamespaceAll), "", follow.Handler[*rbacv1.Role]{
			Set: func(r *rbacv1.Role) { setRole(r, r.Rules) }, Delete: deleteRole,
			Started: oneStarted, Following: following(0),
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.ClusterRoles(), "", follow.Handler[*rbacv1.ClusterRole]{
			Set: func(r *rbacv1.ClusterRole) { setRole(r, r.Rules) }, Delete: deleteRole,
			Started: oneStarted, Following: following(1),
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.RoleBindings(metav1.NamespaceAll), "", follow.Handler[*rbacv1.RoleBinding]{
			Set: func(b *rbacv1.RoleBinding) { setBinding(b, b.RoleRef, b.Subjects) }, Delete: deleteBinding,
			Started: oneStarted, Following: following(2),
		})
	})
	running.Go(func() {
		follow.Run(ctx, client.ClusterRoleBindings(), "", follow.Handler[*rbacv1.ClusterRoleBinding]{
			Set: func(b *rbacv1.ClusterRoleBinding) { setBinding(b, b.RoleRef, b.Subjects) }, Delete: deleteBinding,
			Started: oneStarted, Following: following(3),
		})
	})
}

// changeRBAC records a change. The leases that it may take away are reviewed, now and once
// more shortly after.
func (c *Controller) changeRBAC(change func(*policy) *loss) {
	l := c.rbac.update(change)
	if l == nil {
		return
	}
	c.invalidate(l.candidates(&c.index), l.affects)
	time.AfterFunc(authorizerLag, func() {
		widened := c.rbac.update(func(p *policy) *loss { return p.widened(*l) })
		c.invalidate(widened.candidates(&c.index), widened.affects)
	})
}

// checkAuthorizers finds out whether the cluster has a webhook authorizer, which cannot list
// its rules. One that comes before RBAC can deny what RBAC allows, and nothing shows the order.
func (c *Controller) checkAuthorizers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, upstream.RequestTimeout)
	defer cancel()
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault}}
	review, err := c.cluster.AuthorizationV1().SelfSubjectRulesReviews().Create(ctx, review, metav1.CreateOptions{})
	c.rbac.setOnlyAuthorizer(err == nil && !review.Status.Incomplete)
}
