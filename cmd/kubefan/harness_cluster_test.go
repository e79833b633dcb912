package main

import (
	"context"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/testkit"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A server is kube-apiserver, or a gateway in front of it.
type server struct {
	config  *rest.Config     // the administrator's
	gateway *testkit.Gateway // nil for kube-apiserver
}

// onBothServers runs a test against a gateway, and against a server with no bulk API.
func onBothServers(t *testing.T, test func(*testing.T, server)) {
	t.Parallel()
	t.Run("gateway", func(t *testing.T) {
		t.Parallel()
		test(t, startGateway(t, gateway.Options{}))
	})
	t.Run("kube-apiserver", func(t *testing.T) {
		t.Parallel()
		test(t, server{config: cluster.Admin()})
	})
}

func startGateway(t *testing.T, options gateway.Options) server {
	t.Helper()
	options.Upstream, options.ShutdownGrace = cluster.Admin(), 100*time.Millisecond
	g := testkit.StartGateway(t, options)
	return server{config: g.ConfigFor(cluster.Admin()), gateway: g}
}

// serveTLS returns the administrator's configuration for a server that runs handler.
func serveTLS(t *testing.T, handler http.HandlerFunc) *rest.Config {
	return proxy.ConfigFor(proxy.StartTLSServer(t, handler), cluster.Admin())
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	must(t, wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return holds(), nil
	}))
}

type namespace struct {
	t    *testing.T
	name string
}

func newNamespace(t *testing.T, prefix string) namespace {
	t.Helper()
	created, err := admin.CoreV1().Namespaces().Create(t.Context(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}, metav1.CreateOptions{})
	must(t, err)
	return namespace{t, created.Name}
}

var asTest = metav1.ApplyOptions{FieldManager: "test"}

// setConfigMap creates or changes a config map, with app as a label.
func (n namespace) setConfigMap(name, app string) {
	n.t.Helper()
	_, err := admin.CoreV1().ConfigMaps(n.name).Apply(n.t.Context(),
		corev1apply.ConfigMap(name, n.name).WithLabels(map[string]string{"app": app}), asTest)
	must(n.t, err)
}

func (n namespace) deleteConfigMap(name string) {
	n.t.Helper()
	must(n.t, admin.CoreV1().ConfigMaps(n.name).Delete(n.t.Context(), name, metav1.DeleteOptions{}))
}

func (n namespace) setSecret(name, password string) {
	n.t.Helper()
	_, err := admin.CoreV1().Secrets(n.name).Apply(n.t.Context(),
		corev1apply.Secret(name, n.name).WithStringData(map[string]string{"password": password}), asTest)
	must(n.t, err)
}

func (n namespace) createPod(name, app string) {
	n.t.Helper()
	_, err := admin.CoreV1().Pods(n.name).Apply(n.t.Context(), corev1apply.Pod(name, n.name).WithLabels(map[string]string{"app": app}).
		WithSpec(corev1apply.PodSpec().WithContainers(corev1apply.Container().WithName("main").WithImage("none"))), asTest)
	must(n.t, err)
}

// tokenFor returns the token of an account that has only one rule, on the core group.
func (n namespace) tokenFor(rule rbacv1.PolicyRule) string {
	n.t.Helper()
	ctx, reader := n.t.Context(), metav1.ObjectMeta{Name: "reader"}
	rule.APIGroups = []string{""}
	_, err := admin.RbacV1().Roles(n.name).Create(ctx, &rbacv1.Role{ObjectMeta: reader, Rules: []rbacv1.PolicyRule{rule}}, metav1.CreateOptions{})
	must(n.t, err)
	_, err = admin.RbacV1().RoleBindings(n.name).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: reader,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: reader.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: reader.Name}},
	}, metav1.CreateOptions{})
	must(n.t, err)
	account, err := cluster.ServiceAccount(ctx, n.name, reader.Name)
	must(n.t, err)
	return account.BearerToken
}
