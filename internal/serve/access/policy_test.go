package access

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// checkFor returns the check of a GET by a user in the group dev.
func checkFor(t *testing.T, name, path string) check {
	t.Helper()
	ctx := request.WithUser(request.WithRequestInfo(t.Context(), fake.InfoOf(get("", path))), &user.DefaultInfo{Name: name, Groups: []string{"dev"}})
	attributes, err := filters.GetAuthorizerAttributes(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return checkOf(attributes)
}

var (
	toAlice       = []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "alice"}}
	clusterReader = rbacv1.RoleRef{Kind: "ClusterRole", Name: "reader"}
)

func TestRulesAllowWhatRBACDoes(t *testing.T) {
	rule := func(resource string, names ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"get", "list"}, ResourceNames: names}
	}
	const pods = "/api/v1/namespaces/a/pods"
	urls := rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"/kubefan/*"}}
	for _, test := range []struct {
		rule             rbacv1.PolicyRule
		allowed, refused string
	}{
		{rule("pods"), pods, pods + "?watch=true"},
		{rule("pods"), pods + "/p", pods + "/p/log"},
		{rule("*/log"), pods + "/p/log", pods + "/p"},
		{rule("*"), pods, "/apis/apps/v1/deployments"},
		{rule("pods", "p"), pods + "/p", pods + "/q"},
		{rule("pods", "p"), pods + "?fieldSelector=metadata.name=p", pods},
		{urls, "/kubefan/metrics", "/metrics"},
	} {
		rules := []rbacv1.PolicyRule{test.rule}
		if !checkFor(t, "alice", test.allowed).allowedBy(rules) || checkFor(t, "alice", test.refused).allowedBy(rules) {
			t.Errorf("%v should allow %s and not %s", test.rule, test.allowed, test.refused)
		}
	}
}

func TestRoleBindingAppliesToItsSubjectsInItsNamespace(t *testing.T) {
	const inA = "/api/v1/namespaces/a/secrets"
	for _, test := range []struct {
		subject    rbacv1.Subject
		user, path string
		want       bool
	}{
		{toAlice[0], "alice", inA, true},
		{toAlice[0], "bob", inA, false},
		{toAlice[0], "alice", "/api/v1/namespaces/b/secrets", false},
		{toAlice[0], "alice", allSecrets, false},
		{rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "dev"}, "bob", inA, true},
		{rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "bob"}, "bob", inA, false},
		{rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: "s"}, "system:serviceaccount:a:s", inA, true},
		{rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: "s", Namespace: "b"}, "system:serviceaccount:a:s", inA, false},
	} {
		if got := newBinding("a", clusterReader, []rbacv1.Subject{test.subject}).appliesTo(checkFor(t, test.user, test.path)); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestBindingIsReadOnlyFromRBACsOwnReason(t *testing.T) {
	for reason, want := range map[string]string{
		`RBAC: allowed by ClusterRoleBinding "system:a b" of ClusterRole "r" to User "u"`: "system:a b",
		`RBAC: allowed by RoleBinding "name/namespace" of Role "r" to User "u"`:           "namespace/name",
		`webhook: RBAC: allowed by ClusterRoleBinding "b"`:                                "",
		``: "",
	} {
		if got, ok := bindingIn(reason); got.String() != want || ok != (want != "") {
			t.Errorf("%q names %q, %v; want %q", reason, got, ok, want)
		}
	}
}

func TestLossCoversWhatABindingMayHaveGiven(t *testing.T) {
	name, role := cache.ObjectName{Name: "b"}, cache.ObjectName{Name: "reader"}
	secrets, pods := checkFor(t, "alice", allSecrets), checkFor(t, "alice", "/api/v1/pods")
	p := &newRBACState().policy
	replace := func(with *binding) *loss {
		p.setBinding(name, newBinding("", clusterReader, toAlice))
		return p.setBinding(name, with)
	}

	if l := replace(nil); !l.affects(pods) || l.affects(checkFor(t, "bob", allSecrets)) {
		t.Error("a binding of a role that was never seen should affect every check of its subjects, and no other")
	}
	p.setRole(role, readSecrets, true)
	l := replace(newBinding("", rbacv1.RoleRef{Kind: "ClusterRole", Name: "other"}, toAlice))
	if !l.affects(secrets) || l.affects(pods) {
		t.Error("a binding that was made anew for another role should affect just what the old role allowed")
	}
	p.setRole(role, []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"pods"}, Verbs: []string{"*"}}}, true)
	if widened := p.widened(*l); !widened.affects(secrets) || !widened.affects(pods) {
		t.Error("a rule that arrived after the deletion should count too")
	}
}
