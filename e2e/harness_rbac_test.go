package e2e

import (
	"fmt"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// everywhere is the namespace of a cluster-wide grant.
const everywhere = metav1.NamespaceAll

func userNamed(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name}
}

func groupNamed(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name}
}

// newServiceAccount returns a caller with a token and no grants.
func newServiceAccount(t testing.TB, namespace string) (*rest.Config, rbacv1.Subject) {
	t.Helper()
	name := uniqueName("account")
	config, err := cluster.ServiceAccount(t.Context(), namespace, name)
	must(t, err)
	return config, userNamed(serviceaccount.MakeUsername(namespace, name))
}

// newCertificateUser returns a caller with a client certificate and no grants but its groups'.
func newCertificateUser(t testing.TB, groups ...string) (*rest.Config, rbacv1.Subject) {
	t.Helper()
	name := uniqueName("user")
	config, err := cluster.CertificateUser(name, groups...)
	must(t, err)
	return config, userNamed(name)
}

// allow makes a rule from kubectl's notation: allow("get,list", "deployments.apps").
func allow(verbs, resource string, names ...string) rbacv1.PolicyRule {
	parsed := schema.ParseGroupResource(resource)
	return rbacv1.PolicyRule{
		Verbs:         strings.Split(verbs, ","),
		APIGroups:     []string{parsed.Group},
		Resources:     []string{parsed.Resource},
		ResourceNames: names,
	}
}

// grant binds a new role to the subject, and returns the binding once
// kube-apiserver honours it. Deleting the binding revokes the grant.
func grant(t testing.TB, namespace string, subject rbacv1.Subject, rules ...rbacv1.PolicyRule) client.Object {
	t.Helper()
	meta := metav1.ObjectMeta{Namespace: namespace, Name: uniqueName("grant")}
	subjects := []rbacv1.Subject{subject}
	var role, binding client.Object
	if namespace == everywhere {
		role = &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}
		binding = &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name}}
	} else {
		role = &rbacv1.Role{ObjectMeta: meta, Rules: rules}
		binding = &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}}
	}
	create(t, role)
	create(t, binding)
	awaitAllowed(t, namespace, subject, rules[0])
	return binding
}

func awaitAllowed(t testing.TB, namespace string, subject rbacv1.Subject, rule rbacv1.PolicyRule) {
	t.Helper()
	spec := authorizationv1.SubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Namespace: namespace,
		Verb:      rule.Verbs[0],
		Group:     rule.APIGroups[0],
		Resource:  rule.Resources[0],
	}}
	if len(rule.ResourceNames) > 0 {
		spec.ResourceAttributes.Name = rule.ResourceNames[0]
	}
	if subject.Kind == rbacv1.GroupKind {
		spec.Groups = []string{subject.Name}
	} else {
		spec.User = subject.Name
	}
	eventually(t, func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: spec}
		if err := admin.Create(t.Context(), review); err != nil {
			return err
		}
		if !review.Status.Allowed {
			return fmt.Errorf("%s is still denied %v", subject.Name, spec.ResourceAttributes)
		}
		return nil
	})
}
