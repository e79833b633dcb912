package e2e

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/node"
)

func TestTablesOfANodeAreKubeAPIServersInItsViewAndOnTheNode(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	create(t, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.node}, Spec: corev1.NodeSpec{Unschedulable: true}})
	direct, local := connect(t, cluster.Admin()), s.startNodeAPI(t, shared.configFor(s.kubelet(t)), node.Options{})

	for list, name := range map[string]string{allPods: "here", allSecrets: "here", "/api/v1/nodes": s.node} {
		object := path.Join(list, name)
		if name == "here" {
			object = path.Join(inNamespace(list, s.namespace), name)
		}
		want := direct.do(t, getOf(object).withHeader("Accept", acceptRows)).body
		for where, e := range map[string]*endpoint{"the view": s.view(t), "the node": local.as(t, cluster.Admin())} {
			watched := e.watch(t, watchOf(list).withHeader("Accept", acceptRows)).expect(t, "ADDED")[0].object
			for _, got := range []document{e.do(t, listOf(list).withHeader("Accept", acceptRows)).body, e.do(t, getOf(object).withHeader("Accept", acceptRows)).body, watched} {
				for _, query := range []string{"[kind,apiVersion]", "columnDefinitions", "rows.#.cells.[0,1,2]", "rows.#.object"} {
					if got.query(query) != want.query(query) {
						t.Errorf("%s of %s in %s:\n got %s\nwant %s", query, list, where, got.query(query), want.query(query))
					}
				}
			}
			e.do(t, getOf(path.Dir(object)+"/there").withHeader("Accept", acceptRows)).expectStatus(t, http.StatusNotFound)
			if got := e.do(t, listOf(list, "fieldSelector=metadata.name=there").withHeader("Accept", acceptRows)).body; got.query("rows") != "[]" {
				t.Errorf("%s has rows of another node's: %s", where, got)
			}
		}
	}
}

func TestViewsTableIncludesWhatIsAskedOfEachObject(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	table := getOf(corePath(s.namespace, "secrets/here")).withHeader("Accept", acceptRows)

	answers := s.view(t).doAtOnce(t, table, table.with("includeObject=Object"), table.with("includeObject=None"), table.with("includeObject=More"))

	for i, kind := range []string{"PartialObjectMetadata", "Secret", ""} {
		body := answers[i].body
		if body.query("columnDefinitions.#.name") != `["Name","Type","Data","Age"]` || body.query("rows.0.cells.0") != "here" || body.query("rows.0.object.kind") != kind {
			t.Errorf("got %s, want a Table with an object of the kind %q", answers[i], kind)
		}
	}
	answers[3].expectStatus(t, http.StatusBadRequest)
}

func TestKubectlGetsAndWatchesAView(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	k := newKubectl(t, shared.viewFor(s.kubelet(t), "self"), s.namespace)

	var rows []string
	for line := range strings.Lines(k.run(t, "get pods,secrets --all-namespaces --no-headers", "")) {
		rows = append(rows, firstWords(line, 2))
	}
	if want := []string{s.namespace + " pod/here", s.namespace + " secret/here"}; !slices.Equal(rows, want) {
		t.Errorf("kubectl get printed %q, want %q", rows, want)
	}

	expectLine := k.watch(t, "get secrets --watch --output-watch-events", 3)
	expectLine("EVENT NAME TYPE")
	expectLine("ADDED here Opaque")
	brief := s.addPod(t, "brief", "there")
	expectLine("ADDED there Opaque")
	remove(t, brief)
	expectLine("DELETED there Opaque")
}

func TestNodePassesOnSelfReviewsAndLogs(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	d := newDaemon(t, s.namespace)
	_, agent := d.runOn(t, s.node, "agent")
	grant(t, everywhere, d.subject, allow("list", "pods.node.kubefan.io"))
	grant(t, s.namespace, d.subject, allow("get", "pods/log"))
	config := s.startNodeAPI(t, s.kubelet(t), node.Options{}).configFor(agent)
	k, e := newKubectl(t, config, s.namespace), connect(t, config)

	for args, want := range map[string]string{"can-i list pods -A": "yes", "can-i watch pods": "no", "can-i --list": "pods/log", "whoami": d.subject.Name} {
		if got, _ := k.command(t, "auth "+args).Output(); !strings.Contains(string(got), want) {
			t.Errorf("kubectl auth %s printed %q, want %q", args, got, want)
		}
	}
	// kube-apiserver has its own words for a pod whose Node does not exist.
	log := getOf(corePath(s.namespace, "pods/here/log"))
	if got, want := e.do(t, log), connect(t, agent).do(t, log); got.status != want.status || got.body.query("message") != want.body.query("message") || got.source() != fromUpstream {
		t.Errorf("a log got %s, want %s", got, want)
	}
	e.do(t, getOf(corePath(s.namespace, "pods/there/log"))).expectRefusal(t, http.StatusNotFound, "there")
	e.do(t, getOf(corePath("default", "pods/any/log"))).expectStatus(t, http.StatusForbidden)
}
