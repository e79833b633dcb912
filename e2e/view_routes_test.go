package e2e

import (
	"bytes"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestViewHoldsTheClustersOwnBytesAndNothingOfAnotherNode(t *testing.T) {
	t.Parallel()
	s, other := newBusySite(t)
	for _, name := range []string{s.node, other.node} {
		create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	direct, e := connect(t, cluster.Admin()), connect(t, shared.viewFor(cluster.Admin(), s.node))
	pods, secrets := corePath(s.namespace, "pods"), corePath(s.namespace, "secrets")

	var requests []request
	for _, f := range currentForms {
		for _, names := range [][3]string{{pods, "here", "there"}, {secrets, "here", "there"}, {"/api/v1/nodes", s.node, other.node}} {
			collection, inside, outside := names[0], names[1], names[2]
			requests = append(requests, getOf(collection+"/"+inside).in(f), getOf(collection+"/"+outside).in(f),
				listOf(collection).in(f), listOf(collection, "fieldSelector=metadata.name="+outside).in(f))
		}
	}
	answers := e.doAtOnce(t, requests...)
	for i := 0; i < len(requests); i += 4 {
		if err := bytesDiffer(direct.do(t, requests[i]).body, answers[i].body); err != nil {
			t.Errorf("%s: %v", requests[i], err)
		}
		answers[i+1].expectRefusal(t, http.StatusNotFound, path.Base(requests[i+1].path))
		answers[i+2].body.expectNames(t, path.Base(requests[i].path))
		answers[i+3].body.expectNames(t)
	}
	e.listed(t, listOf(pods, anyVersion, "fieldSelector=spec.nodeName="+other.node)).expectNames(t)
}

func TestSelectorsNarrowAViewFurther(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	chosen := s.addSecret(t, "chosen")
	s.addPod(t, "a", "chosen")
	selected := s.view(t).watch(t, streamingListOf(allSecrets, "labelSelector=tier=web", "fieldSelector=type=Opaque"))
	selected.expect(t, endOfState)

	patch(t, chosen, `{"metadata":{"labels":{"tier":"web"}}}`)
	patch(t, chosen, `{"metadata":{"labels":{"tier":"db"}}}`)

	selected.expect(t, "ADDED chosen", "DELETED chosen")
}

func TestNodeViewPortServesEachCallerItsOwnNode(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{NodeViewPort: new(0)})
	s, other := newBusySite(t)
	d := newDaemon(t, newNamespace(t))
	grant(t, everywhere, d.subject, readOwnNode...)
	_, agent := d.runOn(t, other.node, "agent")
	asNode, asPod, asAdmin := g.configFor(s.kubelet(t)), g.configFor(agent), g.configFor(cluster.Admin())
	connect(t, asNode).do(t, listOf(allSecrets)).expectStatus(t, http.StatusForbidden)
	asNode.Host, asPod.Host, asAdmin.Host = g.NodeViewURL(), g.NodeViewURL(), g.NodeViewURL()

	connect(t, asNode).listed(t, listOf(allSecrets)).expectNames(t, "here")
	connect(t, asPod).listed(t, listOf(allSecrets)).expectNames(t, "there")
	connect(t, asPod).do(t, getOf("/version")).expectStatus(t, http.StatusOK)
	connect(t, asAdmin).do(t, listOf(allPods)).expectRefusal(t, http.StatusBadRequest, "name the node")
}

func TestBulkOperationsReadTheViewThatTheyName(t *testing.T) {
	t.Parallel()
	s, other := newBusySite(t)
	secretsOf := func(node string) v1alpha1.GetOperation {
		return v1alpha1.GetOperation{Resource: metav1.GroupVersionResource{Version: "v1", Resource: "secrets"}, Namespace: s.namespace, Node: node}
	}
	expectLists := func(c *bulk.Client, want map[string][]string) {
		t.Helper()
		var operations []v1alpha1.GetOperation
		for node := range want {
			operations = append(operations, secretsOf(node))
		}
		results, err := c.Get(t.Context(), operations...)
		must(t, err)
		for i, result := range results {
			if result.Object == nil {
				t.Fatalf("in the view %q: %v", operations[i].Node, result.Status)
			}
			document(result.Object.Raw).expectNames(t, want[operations[i].Node]...)
		}
	}
	asAdmin, asNode := viewBulkClient(t, shared.configFor(cluster.Admin())), viewBulkClient(t, shared.configFor(s.kubelet(t)))

	expectLists(asAdmin, map[string][]string{s.node: {"here"}, other.node: {"there"}, "": {"here", "there"}})
	expectLists(viewBulkClient(t, shared.viewFor(s.kubelet(t), "self")), map[string][]string{"": {"here"}, "self": {"here"}})
	for node, refusal := range map[string]func(error) bool{"": apierrors.IsForbidden, other.node: apierrors.IsForbidden, "a/b": apierrors.IsBadRequest} {
		_, getErr := asNode.Get(t.Context(), secretsOf(s.node), secretsOf(node))
		_, watchErr := asNode.Watch(t.Context(), secretsOf(node))
		if !refusal(getErr) || !refusal(watchErr) {
			t.Errorf("in the view %q, a bulk get ended with %v and a watch with %v", node, getErr, watchErr)
		}
	}

	channel, err := asNode.Watch(t.Context(), secretsOf("self"))
	must(t, err)
	defer time.AfterFunc(patience, channel.Stop).Stop()
	expectAdded := func(name string) {
		t.Helper()
		e := <-channel.ResultChan()
		if object, ok := e.Object.(metav1.Object); !ok || e.Type != watch.Added || object.GetName() != name {
			t.Fatalf("got %v, want ADDED %s", e, name)
		}
	}
	expectAdded("here")
	s.addPod(t, "next", "there")
	expectAdded("there")
}

func viewBulkClient(t testing.TB, config *rest.Config) *bulk.Client {
	t.Helper()
	c, err := bulk.New(config)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestViewPassesEverythingElseThrough(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	direct, e := connect(t, cluster.Admin()), connect(t, shared.viewFor(cluster.Admin(), s.node))
	pods, secrets := corePath(s.namespace, "pods"), corePath(s.namespace, "secrets")

	for _, r := range []request{getOf("/version"), getOf("/api/v1"), getOf("/api/v1/namespaces/" + s.namespace), getOf(pods + "/there/status")} {
		if err := bytesDiffer(direct.do(t, r).expectStatus(t, http.StatusOK).body, e.do(t, r).body); err != nil {
			t.Errorf("%s: %v", r, err)
		}
	}
	e.listed(t, listOf(fixtureWidgets, anyVersion)).expectNames(t, direct.do(t, listOf(fixtureWidgets)).body.names()...)

	e.do(t, writeOf(http.MethodPost, secrets, `{"metadata":{"name":"written"}}`)).expectStatus(t, http.StatusCreated)
	e.do(t, writeOf(http.MethodDelete, secrets+"/there", "")).expectStatus(t, http.StatusOK)
	direct.do(t, listOf(secrets)).body.expectNames(t, "here", "written")
	s.view(t).do(t, writeOf(http.MethodDelete, secrets+"/here", "")).expectStatus(t, http.StatusForbidden)

	// A caller with no node needs none for a request that is not narrowed.
	connect(t, shared.viewFor(cluster.Admin(), "self")).do(t, getOf("/api/v1/namespaces/default")).expectStatus(t, http.StatusOK)
	for _, name := range []string{"", "Not_A_Name"} {
		connect(t, shared.viewFor(cluster.Admin(), name)).do(t, listOf(allPods)).expectRefusal(t, http.StatusBadRequest, "not the name of a node")
	}
}

func TestNarrowedReadIsNeverForwarded(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	// The upstream would show this caller every node's objects.
	caller, subject := newServiceAccount(t, s.namespace)
	grant(t, s.namespace, subject, allow("get,list,watch", "pods"), allow("get,list,watch", "secrets"))
	between := startInterceptor(t)
	var away atomic.Bool
	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.Header.Get("Authorization"), caller.BearerToken) {
			t.Errorf("%s was forwarded", r.URL)
		}
		if away.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return true
		}
		return false
	})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}, CachedGets: []string{"pods/json"}})
	e := connect(t, g.viewFor(caller, s.node))
	pods, secrets := corePath(s.namespace, "pods"), corePath(s.namespace, "secrets")

	// Outside a view, each of these is or may be forwarded.
	var requests []request
	var want []int
	for _, path := range []string{pods, secrets} {
		for status, some := range map[int][]request{
			http.StatusOK: {
				listOf(path), getOf(path + "/here"),
				listOf(path).withHeader("Accept", acceptRows),
				listOf(path).withHeader("Accept", "application/cbor, application/yaml, application/json"),
				watchOf(path, ancientVersion), watchOf(path, "timeoutSeconds=1"), streamingListOf(path, "timeoutSeconds=1"),
				getOf(strings.Replace(path, "/v1/", "/v1/watch/", 1), "timeoutSeconds=1"),
			},
			http.StatusNotFound:      {getOf(path + "/there"), getOf(path + "/absent"), listOf(path + "/"), listOf("/" + path)},
			http.StatusNotAcceptable: {listOf(path).withHeader("Accept", "application/yaml")},
			http.StatusBadRequest: {
				listOf(path, "fieldSelector=unknown=a"), listOf(path, "shardSelector="), listOf(path, "labelSelector=("),
				listOf(path, "continue=broken"), watchOf(path, "resourceVersion=x"),
			},
			http.StatusMethodNotAllowed: {writeOf(http.MethodHead, path+"/there", "")},
		} {
			requests, want = append(requests, some...), append(want, slices.Repeat([]int{status}, len(some))...)
		}
	}
	requests, want = append(requests, listOf(pods, ancientVersion, exactly)), append(want, http.StatusGone)
	for i, a := range e.doAtOnce(t, requests...) {
		if leaked := a.status == http.StatusOK && bytes.Contains(a.body, []byte(`"there"`)); a.status != want[i] || leaked {
			t.Errorf("%s: got %s, want status %d and nothing of another node", requests[i], a, want[i])
		}
	}

	open := e.watch(t, watchOf(secrets))
	open.expect(t, "ADDED here")
	away.Store(true)
	e.do(t, listOf(pods)).expectStatus(t, http.StatusServiceUnavailable)
	e.do(t, listOf(secrets, anyVersion)).expectStatus(t, http.StatusServiceUnavailable)
	e.listed(t, listOf(pods, anyVersion)).expectNames(t, "here")
	away.Store(false)
	s.expectNothingElse(t, open)
}
