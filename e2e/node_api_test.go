package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

func TestNodeAPIBehindAGateway(t *testing.T) {
	t.Parallel()
	own, other := newBusySite(t)
	create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: own.node}})
	user := pod(own.namespace, "user", own.node)
	user.Spec.Containers[0].EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}}}
	create(t, user)
	create(t, configMap(own.namespace, "settings"))
	n := own.startNodeAPI(t, shared.configFor(own.kubelet(t)), node.Options{})
	local, direct := n.as(t, cluster.Admin()), connect(t, cluster.Admin())
	pods, secrets := corePath(own.namespace, "pods"), corePath(own.namespace, "secrets")

	t.Run("objects are the cluster's bytes", func(t *testing.T) {
		for _, path := range []string{pods + "/here", secrets + "/here", "/api/v1/nodes/" + own.node} {
			for _, f := range currentForms {
				r := getOf(path).in(f)
				if err := bytesDiffer(direct.do(t, r).body, local.do(t, r).expectStatus(t, http.StatusOK).body); err != nil {
					t.Errorf("%s: %v", r, err)
				}
			}
		}
	})
	t.Run("it holds only the node's own", func(t *testing.T) {
		local.listed(t, listOf(allPods)).expectNames(t, "here", "user")
		local.listed(t, listOf(allPods, "fieldSelector=metadata.name!=here")).expectNames(t, "user")
		local.listed(t, listOf(allPods, "labelSelector=absent")).expectNames(t)
		local.listed(t, listOf(allSecrets)).expectNames(t, "here")
		for _, path := range []string{
			pods + "/there", secrets + "/there", pods + "/there/log", pods + "/here/exec", pods + "/here/status", "/api/v1/services",
			corePath(own.namespace, "events"), corePath(own.namespace, "nodes"), "/views/node/" + other.node + allPods, "/apis/node.kubefan.io/v1alpha1/stats", "/metrics",
		} {
			local.do(t, getOf(path)).expectStatus(t, http.StatusNotFound)
		}
	})
	t.Run("writes get 405", func(t *testing.T) {
		for method, path := range map[string]string{"POST": pods, "PUT": pods + "/here/status", "PATCH": secrets + "/here", "DELETE": pods + "/here"} {
			local.do(t, writeOf(method, path, "{}")).expectStatus(t, http.StatusMethodNotAllowed)
		}
	})
	t.Run("discovery and OpenAPI list what is served", func(t *testing.T) {
		n.expectResources(t, "configmaps", "nodes", "persistentvolumeclaims", "persistentvolumes", "pods", "pods/log", "resourceclaims", "secrets", "serviceaccounts")
		for root, paths := range map[string]string{"/": "paths", "/openapi/v2": "paths.@keys", "/openapi/v3/api/v1": "paths.@keys"} {
			body := local.do(t, getOf(root)).expectStatus(t, http.StatusOK).body
			var listed []string
			must(t, json.Unmarshal([]byte(body.query(paths)), &listed))
			for _, path := range listed {
				if !strings.Contains(path, "{name}") {
					local.do(t, getOf(strings.ReplaceAll(path, "{namespace}", own.namespace))).expectStatus(t, http.StatusOK)
				}
			}
		}
	})
	t.Run("kubectl works", func(t *testing.T) {
		k := newKubectl(t, n.configFor(cluster.Admin()), own.namespace)
		for args, want := range map[string]string{
			"get po,no,secrets": "secret/here",
			"describe pod/here node/" + own.node + " secret/here cm/settings": "Non-terminated Pods",
			"explain pod.spec.nodeName":                                       "NodeName indicates",
			"explain secret.data --output=plaintext-openapiv2":                "secret data",
			"api-resources": "resourceclaims",
		} {
			if got := k.run(t, args, ""); !strings.Contains(got, want) {
				t.Errorf("kubectl %s printed %q, want %q in it", args, got, want)
			}
		}
		if out, _ := k.command(t, "get pod there").CombinedOutput(); !strings.Contains(string(out), `pods "there" not found`) {
			t.Errorf("kubectl get of another node's pod printed %q", out)
		}
	})
	t.Run("changes reach kubectl and informers", func(t *testing.T) {
		factory := informers.NewSharedInformerFactory(kubernetes.NewForConfigOrDie(n.configFor(cluster.Admin())), 0)
		t.Cleanup(factory.Shutdown)
		held := factory.Core().V1().Secrets().Lister().Secrets(own.namespace)
		factory.Start(t.Context().Done())
		watching := newKubectl(t, n.configFor(cluster.Admin()), own.namespace).command(t, "get secrets --watch --no-headers")
		out, err := watching.StdoutPipe()
		must(t, err)
		must(t, watching.Start())
		lines := bufio.NewScanner(out)
		lines.Scan()

		own.addPod(t, "late", "there")

		if lines.Scan(); !strings.HasPrefix(lines.Text(), "there ") {
			t.Errorf("kubectl get --watch printed %q, want the Secret of the new pod", lines.Text())
		}
		must(t, watching.Process.Kill())
		_ = watching.Wait()
		eventually(t, func() error { _, err := held.Get("there"); return err })
	})
}

func (n nodeAPI) expectResources(t testing.TB, want ...string) {
	t.Helper()
	e := n.as(t, cluster.Admin())
	client, err := discovery.NewDiscoveryClientForConfigAndClient(e.config, e.client)
	must(t, err)
	_, lists, err := client.ServerGroupsAndResources()
	must(t, err)
	var got []string
	for _, list := range lists {
		for _, r := range list.APIResources {
			got = append(got, r.Name)
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("discovery lists %q, want %q", got, want)
	}
}

func TestNodeAPIWithOnlyANodesRightsAndNoGateway(t *testing.T) {
	t.Parallel()
	own, other := newBusySite(t)
	n := own.startNodeAPI(t, own.kubelet(t), node.Options{Options: host.Options{ReauthorizeAfter: 500 * time.Millisecond}})
	n.expectResources(t, "nodes", "pods", "pods/log")
	n.as(t, cluster.Admin()).do(t, listOf(allSecrets)).expectStatus(t, http.StatusNotFound)
	n.as(t, cluster.Anonymous()).do(t, listOf(allPods)).expectStatus(t, http.StatusUnauthorized)

	d := newDaemon(t, own.namespace)
	agent, here := d.runOn(t, own.node, "agent")
	_, elsewhere := d.runOn(t, other.node, "stranger")
	n.as(t, here).do(t, listOf(allPods)).expectStatus(t, http.StatusForbidden)
	binding := grant(t, everywhere, d.subject, allow("list,watch", "pods.node.kubefan.io"))
	n.as(t, elsewhere).do(t, listOf(allPods)).expectStatus(t, http.StatusForbidden)
	n.as(t, here).awaitStatus(t, listOf(allPods), http.StatusOK)

	watch := n.as(t, here).watch(t, streamingListOf(allPods))
	watch.expect(t, "ADDED agent", "ADDED here", endOfState)
	touch(t, agent)
	watch.expect(t, "MODIFIED agent")

	remove(t, binding)
	n.as(t, here).awaitStatus(t, listOf(allPods), http.StatusForbidden)
	eventually(t, func() error {
		touch(t, agent)
		if e, err := watch.nextChange(); e.String() != "ERROR 403" {
			return fmt.Errorf("the revoked watch got %q (%w)", e, err)
		}
		return nil
	})
}

func TestNodeAPIServesThroughAnOutageButNotBeforeItsFirstSync(t *testing.T) {
	t.Parallel()
	own, _ := newBusySite(t)
	own.addSecret(t, "lost")
	leaving := own.addPod(t, "leaving", "lost")
	upstream, link := through(t, shared.configFor(own.kubelet(t)))
	local := own.launchNodeAPI(t, upstream, node.Options{}).as(t, cluster.Admin())

	local.do(t, getOf("/livez")).expectStatus(t, http.StatusOK)
	local.do(t, getOf("/readyz")).expectStatus(t, http.StatusServiceUnavailable)
	local.do(t, listOf(allPods, anyVersion)).expectStatus(t, http.StatusServiceUnavailable)
	link.plug(true)
	eventually(t, func() error {
		ready := local.do(t, getOf("/readyz"))
		if a := local.do(t, listOf(allSecrets)); a.status != http.StatusServiceUnavailable || ready.status == http.StatusOK {
			a.expectStatus(t, http.StatusOK).body.expectNames(t, "here", "lost")
		}
		if ready.status != http.StatusOK {
			return fmt.Errorf("not ready: %s", ready)
		}
		return nil
	})
	secrets, pods := local.watch(t, streamingListOf(allSecrets)), local.watch(t, streamingListOf(allPods))
	secrets.state(t)
	pods.state(t)
	local.listed(t, listOf(allPods))
	const stale = "\nkubefan_node_stale_copies 16\n"
	local.do(t, getOf("/kubefan/metrics")).expectStatus(t, http.StatusOK)

	link.plug(false)
	remove(t, leaving)
	own.addPod(t, "coming", "there")
	eventually(t, func() error {
		if !strings.Contains(string(local.do(t, getOf("/kubefan/metrics")).body), stale) {
			return fmt.Errorf("/kubefan/metrics lacks %q", stale)
		}
		return nil
	})
	local.do(t, getOf("/readyz")).expectStatus(t, http.StatusOK)
	local.listed(t, listOf(allPods).in(wholeProtobuf)).expectNames(t, "here", "leaving")
	local.listed(t, listOf(allSecrets)).expectNames(t, "here", "lost")

	link.plug(true)
	secrets.expect(t, "DELETED lost", "ADDED there")
	pods.expect(t, "ERROR 410")
	local.listed(t, listOf(allPods)).expectNames(t, "coming", "here")
}

func TestNodeAPIKeepsItsDataOnOneSocketAndDoesWithoutWhatTheGatewayLacks(t *testing.T) {
	t.Parallel()
	own, _ := newBusySite(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t, allow("list,watch", "pods"), allow("list,watch", "nodes"), allow("list,watch", "configmaps"))}})
	d := newDaemon(t, own.namespace)
	grant(t, everywhere, d.subject, allow("create", "tokenreviews.authentication.k8s.io"), allow("create", "subjectaccessreviews.authorization.k8s.io"), allow("watch", "*.node.kubefan.io"))
	_, identity := d.runOn(t, own.node, "kubefan")
	upstream, watches := g.configFor(identity), make(chan string, 100)
	upstream.Transport, upstream.TLSClientConfig = watchRecorder{connect(t, g.configFor(cluster.Anonymous())).client.Transport, watches}, rest.TLSClientConfig{}

	n := own.startNodeAPI(t, upstream, node.Options{})

	n.expectResources(t, "configmaps", "nodes", "pods", "pods/log")
	local := n.as(t, cluster.Admin())
	local.listed(t, listOf(allPods)).expectNames(t, "here", "kubefan")
	if a := local.do(t, listOf(allSecrets)).expectStatus(t, http.StatusServiceUnavailable); !strings.Contains(a.body.query("message"), "granted list and watch") {
		t.Errorf("got %s, want the missing grant", a)
	}
	if count, first := len(watches), <-watches; count != 1 || !strings.HasSuffix(first, "/bulkgetoperations") {
		t.Errorf("it made %d watch requests, the first for %s; want one bulk socket", count, first)
	}
}

// A watchRecorder tells of the path of each watch request, while there is room.
type watchRecorder struct {
	next  http.RoundTripper
	paths chan<- string
}

func (w watchRecorder) RoundTrip(r *http.Request) (*http.Response, error) {
	if isWatch(r) {
		select {
		case w.paths <- r.URL.Path:
		default:
		}
	}
	return w.next.RoundTrip(r)
}
