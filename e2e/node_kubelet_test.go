package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/node"
)

const statsPath = "/apis/node.kubefan.io/v1alpha1/stats"

// A standInKubelet has the real one's routes for logs and the summary, and admits one token.
// It shows what a real one cannot: how often and with what query it was asked, and a field
// that a later version adds. realkubelet_test.go has the rest.
type standInKubelet struct {
	options node.Options
	asked   atomic.Int64
}

func startStandInKubelet(t *testing.T, nodeName, token string) *standInKubelet {
	k, routes := &standInKubelet{}, http.NewServeMux()
	routes.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "[%s] ", r.URL.RawQuery)
		serveLogs(w, r)
	})
	routes.HandleFunc("GET /stats/summary", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"node":{"nodeName":%q,"cpu":{"usageNanoCores":7},"novel":1},"pods":[{"podRef":{"name":"here"}}]}`, nodeName)
	})
	server := startTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if k.asked.Add(1); r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r)
	}))
	k.options = node.Options{KubeletURL: server.URL, KubeletCAFile: writeAuthority(t, adminOf(server))}
	return k
}

func writeAuthority(t *testing.T, of *rest.Config) string {
	of = rest.CopyConfig(of)
	must(t, rest.LoadTLSFiles(of))
	path := filepath.Join(t.TempDir(), "ca.crt")
	must(t, os.WriteFile(path, of.CAData, 0o600))
	return path
}

func TestNodeAPIAsksTheKubeletAsTheCaller(t *testing.T) {
	t.Parallel()
	own, _ := newBusySite(t)
	two := pod(own.namespace, "two", own.node)
	two.Spec.Containers = append(two.Spec.Containers, corev1.Container{Name: "side", Image: "example"})
	create(t, two)
	kubelet := startStandInKubelet(t, own.node, cluster.Admin().BearerToken)
	options := kubelet.options
	options.ClientCAFile = writeAuthority(t, cluster.Admin())
	n := own.startNodeAPI(t, own.kubelet(t), options)
	local, direct := n.as(t, cluster.Admin()), connect(t, cluster.Admin())
	logOf := func(pod string, params ...string) request {
		return getOf(corePath(own.namespace, "pods")+"/"+pod+"/log", params...)
	}

	t.Run("what is refused never reaches it", func(t *testing.T) {
		stranger, subject := newServiceAccount(t, own.namespace)
		grant(t, own.namespace, subject, rbacv1.PolicyRule{Verbs: []string{"get", "list"}, APIGroups: []string{"*"}, Resources: []string{"pods", "stats"}})
		certified, _ := newCertificateUser(t, "system:masters")
		for _, r := range []request{logOf("here"), listOf(statsPath)} {
			n.as(t, stranger).do(t, r).expectStatus(t, http.StatusForbidden)
			if a := n.as(t, certified).do(t, r).expectStatus(t, http.StatusForbidden); !strings.Contains(a.body.query("message"), "use a token") {
				t.Errorf("a caller with a certificate got %s", a)
			}
		}
		n.as(t, stranger).do(t, listOf("/apis/node.kubefan.io/v1alpha1/namespaces/"+own.namespace+"/stats")).expectStatus(t, http.StatusNotFound)
		local.do(t, logOf("there")).expectStatus(t, http.StatusNotFound)
		local.do(t, getOf(statsPath+"/other")).expectStatus(t, http.StatusNotFound)
		local.do(t, watchOf(statsPath)).expectStatus(t, http.StatusMethodNotAllowed)
		local.do(t, listOf(statsPath, "labelSelector=absent")).expectStatus(t, http.StatusOK).body.expectNames(t)
		for _, r := range []request{
			logOf("two"), logOf("here", "container=../../stats"), logOf("here", "tailLines=-1"), logOf("here", "limitBytes=0"),
			logOf("here", "sinceSeconds=x"), logOf("here", "sinceTime=x"), logOf("here", "sinceSeconds=1", "sinceTime=2020-01-01T00:00:00Z"),
		} {
			if got, want := local.do(t, r), direct.do(t, r); got.status != want.status || got.body.query("message") != want.body.query("message") {
				t.Errorf("%s got %s, and from kube-apiserver %s", r, got, want)
			}
		}
		if asked := kubelet.asked.Load(); asked != 0 {
			t.Errorf("the kubelet was asked %d times", asked)
		}
	})
	t.Run("it has the last word", func(t *testing.T) {
		reader, subject := newServiceAccount(t, own.namespace)
		grant(t, own.namespace, subject, allow("get", "pods/log"))
		if a := n.as(t, reader).do(t, logOf("here")).expectStatus(t, http.StatusForbidden); !strings.Contains(a.body.query("message"), "the kubelet refused") {
			t.Errorf("got %s, want the kubelet's refusal", a)
		}
	})
	t.Run("a log's options are passed on", func(t *testing.T) {
		k := newKubectl(t, n.configFor(cluster.Admin()), own.namespace)
		const want = "[limitBytes=99&previous=true&sinceTime=2020-01-01T00%3A00%3A00Z&tailLines=3&timestamps=true] log of side\n"
		if got := k.run(t, "logs two -c side --tail=3 --limit-bytes=99 --previous --timestamps --since-time=2020-01-01T00:00:00Z", ""); got != want {
			t.Errorf("kubectl logs printed %q, want %q", got, want)
		}
	})
	t.Run("stats", func(t *testing.T) {
		n.expectResources(t, "nodes", "pods", "pods/log", "stats")
		body := local.do(t, getOf(statsPath+"/"+own.node)).expectStatus(t, http.StatusOK).body
		var stats v1alpha1.Stats
		must(t, json.Unmarshal(body, &stats))
		if stats.Kind != "Stats" || stats.Name != own.node || *stats.Node.CPU.UsageNanoCores != 7 || len(stats.Pods) != 1 || body.query("node.novel") != "1" {
			t.Errorf("got %s, want the kubelet's whole summary", body)
		}
		k := newKubectl(t, n.configFor(cluster.Admin()), own.namespace)
		if got := k.run(t, "get stats", "") + k.run(t, "explain stats.node.cpu", ""); !strings.Contains(got, own.node) || !strings.Contains(got, "usageNanoCores") {
			t.Errorf("kubectl get and explain printed %q", got)
		}
	})
}

func TestNodeAPISendsNoTokenToAKubeletThatDoesNotVerify(t *testing.T) {
	t.Parallel()
	own, _ := newBusySite(t)
	kubelet := startStandInKubelet(t, own.node, cluster.Admin().BearerToken)
	kubelet.options.KubeletCAFile = writeAuthority(t, cluster.Admin())
	local := own.startNodeAPI(t, own.kubelet(t), kubelet.options).as(t, cluster.Admin())

	local.do(t, getOf(corePath(own.namespace, "pods")+"/here/log", "insecureSkipTLSVerifyBackend=true")).expectStatus(t, http.StatusServiceUnavailable)
	local.do(t, listOf(statsPath)).expectStatus(t, http.StatusServiceUnavailable)

	if asked := kubelet.asked.Load(); asked != 0 {
		t.Errorf("the kubelet was asked %d times", asked)
	}
}
