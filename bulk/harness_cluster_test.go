package bulk_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// A namespace is a test's own. Its methods write ConfigMaps, and return the events
// that they cause as describe tells them.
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

// frontPrefix is where a front serves the API.
const frontPrefix = "/clusters/one"

// A front is a reverse proxy before the shared gateway, for callers with tokens. It
// counts what passes, and breaks sockets on cue.
type front struct {
	server *httptest.Server
	proxy  http.Handler

	sockets, handshakes atomic.Int32 // open, and so far
	plainWatches, lists atomic.Int32 // lists are of ConfigMaps

	mu      sync.Mutex // guards the fields below
	session context.Context
	cut     context.CancelFunc // ends session, and so every socket
	gate    chan struct{}      // handshakes wait until it is closed
}

func startFront(t *testing.T) *front {
	t.Helper()
	target, err := url.Parse(shared.URL())
	must(t, err)
	transport, err := rest.TransportFor(pointedAt(shared, cluster.Anonymous()))
	must(t, err)
	f := &front{gate: make(chan struct{}), proxy: http.StripPrefix(frontPrefix, &httputil.ReverseProxy{
		Transport: transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) },
	})}
	close(f.gate)
	f.session, f.cut = context.WithCancel(t.Context())
	f.server = httptest.NewUnstartedServer(f)
	f.server.EnableHTTP2 = true
	f.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.server.StartTLS()
	t.Cleanup(func() {
		f.server.CloseClientConnections()
		f.server.Close()
	})
	return f
}

// config returns the administrator's.
func (f *front) config() *rest.Config {
	config := cluster.Admin()
	config.Host = f.server.URL + frontPrefix
	config.TLSClientConfig = rest.TLSClientConfig{CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.server.Certificate().Raw})}
	return config
}

func (f *front) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Upgrade") != "":
		f.serveSocket(w, r)
		return
	case r.URL.Query().Has("watch"):
		f.plainWatches.Add(1)
	case r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/configmaps"):
		f.lists.Add(1)
	}
	f.proxy.ServeHTTP(w, r)
}

func (f *front) serveSocket(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	session, gate := f.session, f.gate
	f.mu.Unlock()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	defer context.AfterFunc(session, cancel)()
	select {
	case <-gate:
	case <-ctx.Done():
		return
	}
	f.handshakes.Add(1)
	f.sockets.Add(1)
	defer f.sockets.Add(-1)
	f.proxy.ServeHTTP(w, r.WithContext(ctx))
}

// disconnected breaks every socket, and admits no new one until meanwhile has run.
func (f *front) disconnected(t *testing.T, meanwhile func()) {
	t.Helper()
	gate := make(chan struct{})
	defer close(gate)
	f.mu.Lock()
	f.cut()
	f.session, f.cut = context.WithCancel(t.Context())
	f.gate = gate
	f.mu.Unlock()
	f.awaitNoSocket(t)
	meanwhile()
}

func (f *front) awaitNoSocket(t *testing.T) {
	t.Helper()
	must(t, poll(func() error {
		if open := f.sockets.Load(); open != 0 {
			return fmt.Errorf("%d sockets are still open", open)
		}
		return nil
	}))
}

// expectOnlySockets requires that all watches so far took this many sockets, and no plain request.
func (f *front) expectOnlySockets(t *testing.T, want int32) {
	t.Helper()
	if handshakes, plain := f.handshakes.Load(), f.plainWatches.Load(); handshakes != want || plain != 0 {
		t.Errorf("the watches took %d sockets and %d plain requests, want %d and none", handshakes, plain, want)
	}
}
