package bulk_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A namespace belongs to one test. Its methods write ConfigMaps, and return the event that
// each write causes, in the format of describe.
type namespace struct {
	t    *testing.T
	name string
}

func newNamespace(t *testing.T) namespace {
	t.Helper()
	created, err := admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "bulk-"}}, metav1.CreateOptions{})
	must(t, err)
	return namespace{t, created.Name}
}

func (n namespace) add(name string) string {
	n.t.Helper()
	created, err := admin.CoreV1().ConfigMaps(n.name).Create(n.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(n.t, err)
	return "ADDED " + name + " " + created.ResourceVersion
}

func (n namespace) set(name, value string) string {
	n.t.Helper()
	patch := fmt.Appendf(nil, `{"data":{"value":%q}}`, value)
	patched, err := admin.CoreV1().ConfigMaps(n.name).Patch(n.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
	must(n.t, err)
	return "MODIFIED " + name + " " + patched.ResourceVersion
}

func (n namespace) remove(name string) {
	n.t.Helper()
	must(n.t, admin.CoreV1().ConfigMaps(n.name).Delete(n.t.Context(), name, metav1.DeleteOptions{}))
}

func (n namespace) operation(name string) v1alpha1.GetOperation {
	return v1alpha1.GetOperation{Resource: configMaps, Namespace: n.name, Name: name}
}

// reader returns a caller who may read the namespace's ConfigMaps until revoke, and nothing else.
func (n namespace) reader() (_ *rest.Config, revoke func()) {
	t, ctx, meta := n.t, n.t.Context(), metav1.ObjectMeta{Name: "reader"}
	t.Helper()
	config, err := cluster.ServiceAccount(ctx, n.name, meta.Name)
	must(t, err)
	_, err = admin.RbacV1().Roles(n.name).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}},
	}}, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.RbacV1().RoleBindings(n.name).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: n.name, Name: meta.Name}},
	}, metav1.CreateOptions{})
	must(t, err)
	must(t, poll(func() error {
		_, err := kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(n.name).List(ctx, metav1.ListOptions{})
		return err
	}))
	return config, func() { must(t, admin.RbacV1().RoleBindings(n.name).Delete(ctx, meta.Name, metav1.DeleteOptions{})) }
}

// frontPrefix is the path under which a front serves the API.
const frontPrefix = "/clusters/one"

// A front is a proxy in front of the shared gateway, for callers with tokens.
type front struct {
	proxy.Proxy
	server *httptest.Server
}

func startFront(t *testing.T) *front {
	t.Helper()
	f := &front{}
	f.server = proxy.StartTLSServer(t, http.StripPrefix(frontPrefix, f.Handler(t, shared.ConfigFor(cluster.Anonymous()))))
	return f
}

// config returns the administrator's configuration, pointed at the front.
func (f *front) config() *rest.Config {
	config := proxy.ConfigFor(f.server, cluster.Admin())
	config.Host += frontPrefix
	return config
}

func isPlainWatch(r *http.Request) bool { return r.URL.Query().Has("watch") && !proxy.IsUpgrade(r) }

func isListOfConfigMaps(r *http.Request) bool {
	return r.Method == http.MethodGet && !r.URL.Query().Has("watch") && strings.HasSuffix(r.URL.Path, "/configmaps")
}

// disconnected breaks every socket, and admits no new one until meanwhile has run.
func (f *front) disconnected(t *testing.T, meanwhile func()) {
	t.Helper()
	release := f.Hold(proxy.IsUpgrade)
	defer release()
	f.Cut(proxy.IsUpgrade)
	f.awaitNoSocket(t)
	meanwhile()
}

func (f *front) awaitNoSocket(t *testing.T) {
	t.Helper()
	must(t, poll(func() error {
		if open := f.Open(proxy.IsUpgrade); open != 0 {
			return fmt.Errorf("%d sockets are still open", open)
		}
		return nil
	}))
}

// expectOnlySockets requires that all watches so far took this many sockets, and no plain request.
func (f *front) expectOnlySockets(t *testing.T, want int) {
	t.Helper()
	if handshakes, plain := f.Count(proxy.IsUpgrade), f.Count(isPlainWatch); handshakes != want || plain != 0 {
		t.Errorf("the watches took %d sockets and %d plain requests, want %d and none", handshakes, plain, want)
	}
}
