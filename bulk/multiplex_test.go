package bulk_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	ctrlconfig "sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A watchOpener watches the ConfigMaps of a namespace with a client of its own.
type watchOpener func(ctx context.Context, config *rest.Config, namespace string, options metav1.ListOptions) (watch.Interface, error)

func typedWatch(mediaType string) watchOpener {
	return func(ctx context.Context, config *rest.Config, namespace string, options metav1.ListOptions) (watch.Interface, error) {
		config = rest.AddUserAgent(rest.CopyConfig(config), mediaType)
		config.ContentType = mediaType
		return kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace).Watch(ctx, options)
	}
}

var stockClients = map[string]watchOpener{
	"protobuf": typedWatch(runtime.ContentTypeProtobuf),
	"JSON":     typedWatch(runtime.ContentTypeJSON),
	"dynamic": func(ctx context.Context, config *rest.Config, namespace string, options metav1.ListOptions) (watch.Interface, error) {
		return dynamic.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace).Watch(ctx, options)
	},
	"metadata": func(ctx context.Context, config *rest.Config, namespace string, options metav1.ListOptions) (watch.Interface, error) {
		return metadata.NewForConfigOrDie(config).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(namespace).Watch(ctx, options)
	},
}

func watchTable(t *testing.T, config *rest.Config, namespace string) watch.Interface {
	t.Helper()
	scheme := runtime.NewScheme()
	must(t, metav1.AddMetaToScheme(scheme))
	metav1.AddToGroupVersion(scheme, corev1.SchemeGroupVersion)
	config = rest.CopyConfig(config)
	config.APIPath, config.GroupVersion = "/api", &corev1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	must(t, err)
	w, err := client.Get().Namespace(namespace).Resource("configmaps").Param("watch", "true").
		SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io").Watch(t.Context())
	must(t, err)
	return w
}

func TestEveryKindOfClientSharesOneSocket(t *testing.T) {
	t.Parallel()
	f, n := startFront(t), newNamespace(t)
	config := bulk.Multiplex(f.config())
	added := n.add("a")

	var watches []watch.Interface
	for _, open := range stockClients {
		w, err := open(t.Context(), config, n.name, metav1.ListOptions{})
		must(t, err)
		expect(t, w, added)
		watches = append(watches, w)
	}
	modified := n.set("a", "1")
	for _, w := range watches {
		expect(t, w, modified)
	}
	rows := watchTable(t, config, n.name)
	event := <-rows.ResultChan()
	if table, ok := event.Object.(*metav1.Table); !ok || len(table.ColumnDefinitions) == 0 || table.Rows[0].Cells[0] != "a" {
		t.Errorf("the Table watch gave %+v, want columns and the row of a", event.Object)
	}
	f.expectOnlySockets(t, 1)

	for _, w := range append(watches, rows) {
		w.Stop()
	}
	f.awaitNoSocket(t)
}

func TestStockClientsSeeOrdinaryEndings(t *testing.T) {
	t.Parallel()
	for name, open := range stockClients {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNamespace(t)
			caller, revoke := n.reader()
			config := bulk.Multiplex(shared.ConfigFor(caller))

			if _, err := open(t.Context(), config, "kube-system", metav1.ListOptions{}); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "cannot watch") {
				t.Errorf("a forbidden watch returned %v, want the server's words", err)
			}
			short, err := open(t.Context(), config, n.name, metav1.ListOptions{TimeoutSeconds: new(int64(1))})
			must(t, err)
			expect(t, short, closed)

			revoked, err := open(t.Context(), config, n.name, metav1.ListOptions{})
			must(t, err)
			revoke()
			expect(t, revoked, "ERROR 403", closed)
		})
	}
}

// onSocket watches as a typed client, and requires that a channel answered.
func onSocket(t *testing.T, config *rest.Config, n namespace) (watch.Interface, error) {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return proxy.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			if err == nil && response.Header.Get("Audit-Id") != "" {
				t.Errorf("%s was an ordinary request", r.URL)
			}
			return response, err
		})
	})
	w, err := stockClients["protobuf"](t.Context(), config, n.name, metav1.ListOptions{})
	if err == nil {
		t.Cleanup(w.Stop)
	}
	return w, err
}

func TestCopyWithOtherCredentialsNeverRidesTheFirstSocket(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	added := n.add("a")
	master, err := cluster.CertificateUser("master", "system:masters")
	must(t, err)
	stranger, err := cluster.CertificateUser("stranger")
	must(t, err)
	account, err := cluster.ServiceAccount(t.Context(), n.name, "stranger")
	must(t, err)

	for name, tc := range map[string]struct {
		first  *rest.Config
		change func(*rest.Config)
	}{
		"token":         {cluster.Admin(), func(c *rest.Config) { c.BearerToken = account.BearerToken }},
		"impersonation": {cluster.Admin(), func(c *rest.Config) { c.Impersonate.UserName = "stranger" }},
		"certificate":   {master, func(c *rest.Config) { c.CertData, c.KeyData = stranger.CertData, stranger.KeyData }},
	} {
		t.Run(name, func(t *testing.T) {
			config := bulk.Multiplex(shared.ConfigFor(tc.first))
			w, err := onSocket(t, config, n)
			must(t, err)
			expect(t, w, added)

			other := rest.CopyConfig(config)
			tc.change(other)
			if _, err := onSocket(t, other, n); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "stranger") {
				t.Errorf("the copy's watch returned %v, want that the stranger is forbidden", err)
			}
		})
	}
}

func TestSocketGoesThroughTheProxyOfTheConfig(t *testing.T) {
	t.Parallel()
	config := shared.ConfigFor(cluster.Admin())
	var tunnels atomic.Int32
	tunnel := proxy.StartTunnel(t, func(*http.Request) string {
		tunnels.Add(1)
		return strings.TrimPrefix(shared.URL(), "https://")
	})
	config.Proxy = func(*http.Request) (*url.URL, error) { return url.Parse(tunnel) }

	n := newNamespace(t)
	w, err := onSocket(t, bulk.Multiplex(config), n)
	must(t, err)
	expect(t, w, n.add("a"))
	if got := tunnels.Load(); got != 1 {
		t.Errorf("the proxy made %d tunnels, want 1", got)
	}
}

// startInformer returns a function that waits until an informer holds these ConfigMaps.
func startInformer(t *testing.T, config *rest.Config, n namespace) (expectNames func(...string)) {
	factory := informers.NewSharedInformerFactoryWithOptions(kubernetes.NewForConfigOrDie(config), 0, informers.WithNamespace(n.name))
	lister := factory.Core().V1().ConfigMaps().Lister()
	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	return func(want ...string) {
		t.Helper()
		must(t, poll(func() error {
			held, err := lister.List(labels.Everything())
			var got []string
			for _, configMap := range held {
				got = append(got, configMap.Name)
			}
			if slices.Sort(got); !slices.Equal(got, want) {
				return fmt.Errorf("the informer holds %q, want %q", got, want)
			}
			return err
		}))
	}
}

func TestInformerConvergesAcrossDisconnects(t *testing.T) {
	t.Parallel()
	f, n := startFront(t), newNamespace(t)
	n.add("a")
	expectNames := startInformer(t, bulk.Multiplex(f.config()), n)
	expectNames("a")
	n.add("b")
	expectNames("a", "b")

	f.disconnected(t, func() {
		n.remove("a")
		n.add("c")
	})
	expectNames("b", "c")
	f.expectOnlySockets(t, 2)
	if lists := f.Count(isListOfConfigMaps); lists != 0 {
		t.Errorf("the informer listed %d times", lists)
	}
}

func TestInformerWorksOnKubeAPIServer(t *testing.T) {
	t.Parallel()
	n := newNamespace(t)
	caller, _ := n.reader()
	n.add("a")
	expectNames := startInformer(t, bulk.Multiplex(caller), n)
	expectNames("a")
	n.add("b")
	expectNames("a", "b")
}

func TestManagerReconcilesOverOneSocketAcrossDisconnects(t *testing.T) {
	t.Parallel()
	f, n := startFront(t), newNamespace(t)
	m, err := manager.New(bulk.Multiplex(f.config()), manager.Options{
		Cache:      cache.Options{DefaultNamespaces: map[string]cache.Config{n.name: {}}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: ctrlconfig.Controller{SkipNameValidation: new(true)},
	})
	must(t, err)
	reconciled := watch.NewRaceFreeFake()
	must(t, builder.ControllerManagedBy(m).For(&corev1.ConfigMap{}).Owns(&corev1.Secret{}, builder.OnlyMetadata).
		Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			var configMap corev1.ConfigMap
			err := m.GetClient().Get(ctx, r.NamespacedName, &configMap)
			reconciled.Add(&configMap)
			return reconcile.Result{}, err
		})))
	stopped := make(chan error)
	go func() { stopped <- m.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })

	expect(t, reconciled, n.add("a"))
	var missed string
	f.disconnected(t, func() { missed = n.add("b") })
	expect(t, reconciled, missed)
	f.expectOnlySockets(t, 2)
}
