package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

const onlyNodes = "impersonation.nodes=true"

// A chartAccount is the gateway's service account, with the chart's own roles and no others.
type chartAccount struct {
	name   string // of the account, its namespace and the release
	config *rest.Config
}

// newNodeImpersonator returns the account of a release with these values, which include onlyNodes.
func newNodeImpersonator(t *testing.T, values string) chartAccount {
	t.Helper()
	a := chartAccount{name: uniqueName("kubefan")}
	create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: a.name}})
	a.upgrade(t, values)
	var err error
	a.config, err = cluster.ServiceAccount(t.Context(), a.name, a.name)
	must(t, err)
	awaitAllowed(t, everywhere, userNamed(serviceaccount.MakeUsername(a.name, a.name)), allow("impersonate:arbitrary-node", "nodes.authentication.k8s.io"))
	return a
}

// upgrade creates or updates the roles that the chart has with these values.
func (a chartAccount) upgrade(t *testing.T, values string) {
	t.Helper()
	const chart, roles = "../charts/kubefan", "templates/rbac.yaml"
	// go test keeps a result until a file changes that the test itself has looked at.
	_, err := os.Stat(filepath.Join(chart, roles))
	must(t, err)
	helm := exec.CommandContext(t.Context(), "../bin/helm", "template", a.name, chart, "--namespace", a.name, "--show-only", roles, "--set", values)
	var said strings.Builder
	helm.Stderr = &said
	manifests, err := helm.Output()
	if err != nil {
		t.Fatalf("%v; run 'make helm' first, as 'make test' does\n%s", err, &said)
	}
	// The manifests name their namespaces, which a --namespace would have to match.
	newKubectl(t, cluster.Admin(), "").run(t, "apply --server-side --validate=false -f -", string(manifests))
}

func TestGatewayThatMayImpersonateOnlyNodes(t *testing.T) {
	t.Parallel()
	own, _ := newBusySite(t)
	account := newNodeImpersonator(t, onlyNodes)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: account.config}})
	node, direct := connect(t, g.configFor(own.kubelet(t))), connect(t, own.kubelet(t))
	secret := func(name string) request { return getOf(corePath(own.namespace, "secrets/"+name)) }
	identity := func(e *endpoint) string {
		return e.do(t, whoAmI).expectStatus(t, http.StatusCreated).body.query("status.userInfo.[username,groups]")
	}

	t.Run("forwards a node's writes and reads as that node", func(t *testing.T) {
		if got, want := identity(node), identity(direct); got != want {
			t.Errorf("the cluster took the node for %s, want %s", got, want)
		}
		const leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
		named := fmt.Sprintf(`{"metadata":{"name":%q}}`, own.node)
		node.do(t, writeOf(http.MethodPost, leases, named)).expectStatus(t, http.StatusCreated)
		node.do(t, writeOf(http.MethodPatch, leases+"/"+own.node, named).withHeader("Content-Type", "application/merge-patch+json")).expectStatus(t, http.StatusOK)
		node.do(t, writeOf(http.MethodDelete, leases+"/"+own.node, "")).expectStatus(t, http.StatusOK)
		node.do(t, getOf("/healthz")).expectStatus(t, http.StatusOK)

		node.awaitStatus(t, secret("here"), http.StatusOK)
		node.watch(t, watchOf(corePath(own.namespace, "secrets"), "fieldSelector=metadata.name=here")).expect(t, "ADDED here")
		if got, want := node.do(t, secret("there")).expectStatus(t, http.StatusForbidden), direct.do(t, secret("there")); got.body.query("message") != want.body.query("message") {
			t.Errorf("another node's Secret got %s, and from kube-apiserver %s", got, want)
		}
	})
	t.Run("forwards for no other certificate", func(t *testing.T) {
		for _, subject := range [][]string{
			{"alice"}, {"alice", "system:masters"}, {"alice", "system:nodes"},
			// By its name alone, each of these would gain or lose a group.
			{"system:node:" + own.node}, {"system:node:" + own.node, "system:nodes", "system:masters"},
		} {
			caller, err := cluster.CertificateUser(subject[0], subject[1:]...)
			must(t, err)
			if a := connect(t, g.configFor(caller)).do(t, whoAmI); a.status != http.StatusServiceUnavailable {
				t.Errorf("%q got %s, want 503", subject, a)
			}
		}
	})
	t.Run("can be nobody else", func(t *testing.T) {
		itself := connect(t, account.config)
		as := func(name string) request { return whoAmI.withHeader("Impersonate-User", name) }
		itself.do(t, as("system:node:"+own.node)).expectStatus(t, http.StatusCreated)
		for _, r := range []request{
			as("admin"), as("system:kube-controller-manager"), as("system:serviceaccount:kube-system:default"),
			as("admin").withHeader("Impersonate-Group", "system:masters"),
			as("system:node:"+own.node).withHeader("Impersonate-Group", "system:masters"),
			secret("here"), secret("there").withHeader("Impersonate-User", "system:node:"+own.node),
		} {
			if a := itself.do(t, r); a.status != http.StatusForbidden {
				t.Errorf("%s got %s, want 403", r, a)
			}
		}
	})
	t.Run("sends a node's groups once it may impersonate anybody", func(t *testing.T) {
		account.upgrade(t, onlyNodes+",impersonation.enabled=true")
		// From this request on, kube-apiserver tries the plain verb first, which gives a name no groups.
		other, _ := newCertificateUser(t)
		connect(t, g.configFor(other)).awaitStatus(t, whoAmI, http.StatusCreated)
		eventually(t, func() error {
			node.do(t, secret("there")).expectStatus(t, http.StatusForbidden)
			if got := node.do(t, whoAmI).body; !strings.Contains(got.query("status.userInfo.extra"), "credential-id") {
				return fmt.Errorf("the node is still forwarded by its name alone: %s", got)
			}
			return nil
		})
		node.do(t, secret("here")).expectStatus(t, http.StatusOK)
	})
}
