package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A readLog records how a client's lists and watches were answered, as
// "streaming list of pods" or the like, and a source.
type readLog struct {
	mu    sync.Mutex // guards reads
	reads map[string]source
}

func logReads(config *rest.Config, resources ...string) *readLog {
	log := &readLog{reads: map[string]source{}}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return proxy.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(r)
			for _, resource := range resources {
				if err == nil && r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/"+resource) {
					log.record(r, resource, answer{header: response.Header}.source())
				}
			}
			return response, err
		})
	})
	return log
}

func (l *readLog) record(r *http.Request, resource string, from source) {
	kind := "list"
	if r.URL.Query().Has("sendInitialEvents") {
		kind = "streaming list"
	} else if isWatch(r) {
		kind = "watch"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads[kind+" of "+resource] = from
}

// expectFromMirror requires these reads and no others.
func (l *readLog) expectFromMirror(t *testing.T, reads ...string) {
	t.Helper()
	want := map[string]source{}
	for _, read := range reads {
		want[read] = fromMirror
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !maps.Equal(l.reads, want) {
		t.Errorf("the client's reads were %q, want %q", l.reads, want)
	}
}

// noStreaming makes an informer list and then watch.
type noStreaming struct{}

func (noStreaming) IsWatchListSemanticsUnSupported() bool { return true }

func TestInformerFollowsEveryChange(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		semantics any
		reads     []string
	}{
		"streaming":       {nil, []string{"streaming list of configmaps"}},
		"list then watch": {noStreaming{}, []string{"list of configmaps", "watch of configmaps"}},
	} {
		for _, f := range []form{wholeJSON, wholeProtobuf} {
			t.Run(name+"/"+f.name, func(t *testing.T) {
				t.Parallel()
				p := asAdmin(t)
				c := newConfigMaps(t, p)
				p.settle(t, c.path, c.add(t, "a"))
				caller := shared.configFor(cluster.Admin())
				caller.ContentType = f.mediaType
				log := logReads(caller, "configmaps")
				expectChange := startInformer(t, caller, c.namespace, tc.semantics)

				expectChange("add a")
				c.add(t, "b")
				expectChange("add b")
				expectChange("update a to " + touch(t, c.object("a")))
				remove(t, c.object("b"))
				expectChange("delete b")
				log.expectFromMirror(t, tc.reads...)
			})
		}
	}
}

// startInformer returns a function that requires the informer's next notification.
func startInformer(t *testing.T, caller *rest.Config, namespace string, semantics any) func(want string) {
	t.Helper()
	clientset, err := kubernetes.NewForConfig(caller)
	must(t, err)
	configMaps := toolscache.NewListWatchFromClient(clientset.CoreV1().RESTClient(), "configmaps", namespace, fields.Everything())
	informer := toolscache.NewSharedInformer(toolscache.ToListWatcherWithWatchListSemantics(configMaps, semantics), &corev1.ConfigMap{}, 0)
	changes := make(chan string, 100)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { changes <- "add " + object.(metav1.Object).GetName() },
		UpdateFunc: func(_, object any) {
			changes <- "update " + object.(metav1.Object).GetName() + " to " + object.(metav1.Object).GetResourceVersion()
		},
		DeleteFunc: func(object any) {
			if deleted, ok := object.(metav1.Object); ok {
				changes <- "delete " + deleted.GetName()
			} else {
				changes <- "a deletion found only by a relist"
			}
		},
	})
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)

	return func(want string) {
		t.Helper()
		select {
		case got := <-changes:
			if got != want {
				t.Fatalf("the informer reported %q, want %q", got, want)
			}
		case <-time.After(patience):
			t.Fatalf("the informer did not report %q", want)
		}
	}
}

// startWidgetOperator runs a manager that keeps, for each widget, a config map with its generation.
func startWidgetOperator(t *testing.T, caller *rest.Config, widgets collection, cached cache.Options) {
	t.Helper()
	m, err := manager.New(caller, manager.Options{
		Logger:                  logr.Discard(),
		Cache:                   cached,
		Client:                  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
		Metrics:                 metricsserver.Options{BindAddress: "0"},
		Controller:              config.Controller{SkipNameValidation: new(true)},
		LeaderElection:          true,
		LeaderElectionID:        "widget-operator",
		LeaderElectionNamespace: widgets.namespace,
		LeaseDuration:           new(2 * patience),
		RenewDeadline:           new(patience),
	})
	must(t, err)
	must(t, builder.ControllerManagedBy(m).For(widgets.object("")).Owns(&corev1.ConfigMap{}).Owns(&corev1.Secret{}, builder.OnlyMetadata).Complete(
		reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			widget := widgets.object("")
			if err := m.GetClient().Get(ctx, request.NamespacedName, widget); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			owned := configMap(request.Namespace, request.Name)
			_, err := controllerutil.CreateOrUpdate(ctx, m.GetClient(), owned, func() error {
				owned.Data = map[string]string{"generation": fmt.Sprint(widget.GetGeneration())}
				return controllerutil.SetControllerReference(widget, owned, m.GetScheme())
			})
			return reconcile.Result{}, err
		})))

	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-stopped) })
}

func TestControllerRuntimeManagerReconciles(t *testing.T) {
	t.Parallel()
	widgets := newWidgets(t, asAdmin(t))
	operator, subject := newServiceAccount(t, widgets.namespace)
	grant(t, widgets.namespace, subject,
		allow("list,watch", "widgets.fixtures.example.com"),
		allow("list,watch,create,update", "configmaps"),
		allow("get,create,update", "leases.coordination.k8s.io"),
		allow("list,watch", "secrets"),
		allow("create", "events"))
	caller := shared.configFor(operator)
	log := logReads(caller, "widgets", "configmaps", "secrets")
	awaitGeneration := func(name, want string) {
		t.Helper()
		eventually(t, func() error {
			owned := configMap(widgets.namespace, name)
			err := admin.Get(t.Context(), client.ObjectKeyFromObject(owned), owned)
			if err == nil && owned.Data["generation"] != want {
				return fmt.Errorf("config map %s holds %v, want generation %s", name, owned.Data, want)
			}
			return err
		})
	}

	widgets.add(t, "earlier")
	startWidgetOperator(t, caller, widgets, cache.Options{DefaultNamespaces: map[string]cache.Config{widgets.namespace: {}}})
	awaitGeneration("earlier", "1")

	widgets.add(t, "later")
	patch(t, widgets.object("later"), `{"spec":{"size":1}}`)
	awaitGeneration("later", "2")

	remove(t, configMap(widgets.namespace, "earlier"))
	awaitGeneration("earlier", "1")
	log.expectFromMirror(t, "streaming list of widgets", "streaming list of configmaps", "streaming list of secrets")
}
