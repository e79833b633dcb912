package demo

import (
	"cmp"
	"context"

	rbacv1 "k8s.io/api/rbac/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	rbacv1apply "k8s.io/client-go/applyconfigurations/rbac/v1"
)

// tenant is a user who may read only in tenantNamespaces.
const tenant = "tenant"

var tenantNamespaces = []string{"blog", "shop"}

// seedTenant gives the tenant its namespaces, each with a pod and a RoleBinding.
func (c *cluster) seedTenant(ctx context.Context) error {
	reading := rbacv1apply.PolicyRule().WithAPIGroups("*").WithResources("*").WithVerbs("get", "list", "watch")
	_, err := c.rbac.ClusterRoles().Apply(ctx, rbacv1apply.ClusterRole(tenant).WithRules(reading), applyOptions)
	for _, name := range tenantNamespaces {
		_, namespaceErr := c.core.Namespaces().Apply(ctx, corev1apply.Namespace(name), applyOptions)
		_, podErr := c.core.Pods(name).Apply(ctx, corev1apply.Pod(name, name).WithSpec(
			corev1apply.PodSpec().WithContainers(corev1apply.Container().WithName(name).WithImage("example.com/"+name))), applyOptions)
		_, bindingErr := c.rbac.RoleBindings(name).Apply(ctx, rbacv1apply.RoleBinding(tenant, name).
			WithRoleRef(rbacv1apply.RoleRef().WithKind("ClusterRole").WithName(tenant)).
			WithSubjects(rbacv1apply.Subject().WithKind(rbacv1.UserKind).WithName(tenant)), applyOptions)
		err = cmp.Or(err, namespaceErr, podErr, bindingErr)
	}
	return err
}
