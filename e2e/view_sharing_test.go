package e2e

import (
	"fmt"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// expectHearsOf requires a resumed watch to deliver an object, unless it tells its client to list again.
func (s *stream) expectHearsOf(t testing.TB, name string) {
	t.Helper()
	if e, err := s.nextChange(); e.String() != "ADDED "+name && e.String() != "ERROR 410" {
		t.Errorf("the resumed watch got %q (error: %v), want ADDED %s or 410", e, err, name)
	}
}

func TestClientsThatShareACredentialMissNothing(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(*testing.T, site) *rest.Config{
		"gateway": func(_ *testing.T, s site) *rest.Config { return shared.viewFor(cluster.Admin(), s.node) },
		"node": func(t *testing.T, s site) *rest.Config {
			return s.startNodeAPI(t, shared.configFor(s.kubelet(t)), node.Options{}).configFor(cluster.Admin())
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			s.addSecret(t, "older")
			s.addSecret(t, "newer")
			s.addPod(t, "first", "newer")
			e, list := connect(t, open(t, s)), listOf(allSecrets, anyVersion)
			held := version(e.listed(t, list).listVersion())
			e.watch(t, watchOf(allSecrets, held)).close()

			s.addPod(t, "second", "older")
			var others document
			eventually(t, func() error {
				if others = e.listed(t, list); len(others.names()) < 2 {
					return fmt.Errorf("the view has only %q", others.names())
				}
				return nil
			})

			e.watch(t, watchOf(allSecrets, held)).expectHearsOf(t, "older")
		})
	}
}

func TestClientsThatShareACredentialMissNothingOnANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	upstream, link := proxy.StartLink(t, shared.configFor(s.kubelet(t)))
	e, list := s.startNodeAPI(t, upstream, node.Options{}).as(t, cluster.Admin()), listOf(allSecrets, anyVersion)
	held := e.listed(t, list).listVersion()
	leaving := e.watch(t, watchOf(allSecrets, version(held)))
	s.addPod(t, "second", "there")
	leaving.expect(t, "ADDED there") // which its client is taken to have lost with the connection
	leaving.close()

	link.Set(proxy.Condition{Cut: true})
	if again := e.listed(t, list).listVersion(); again != held {
		t.Fatalf("the second list is at %s and the first at %s, so the test proves nothing", again, held)
	}

	e.watch(t, watchOf(allSecrets, version(held))).expect(t, "ADDED there")
}

// Not parallel: another test's write would give the list a later resourceVersion.
func TestClientFromAnotherReplicaDoesNotContinueAnothersList(t *testing.T) {
	s := newSite(t)
	s.addSecret(t, "older")
	newer := s.addSecret(t, "newer")
	s.addPod(t, "first", "newer")
	between := &proxy.Proxy{}
	behind := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.Serve(t, cluster.Admin())}})
	moving := connect(t, behind.viewFor(cluster.Admin(), s.node)).watch(t, streamingListOf(allSecrets))
	moving.expect(t, "ADDED newer", endOfState)

	defer between.Stall(proxy.PathHas("/pods"))()
	s.addPod(t, "second", "older")
	held := touch(t, newer)
	moving.expect(t, "MODIFIED newer")
	other := connect(t, shared.viewFor(cluster.Admin(), s.node))
	listed := other.listed(t, listOf(allSecrets))
	listed.expectNames(t, "newer", "older")

	connect(t, other.config).watch(t, watchOf(allSecrets, version(held))).expectHearsOf(t, "older")
	continued := other.watch(t, watchOf(allSecrets, version(listed.listVersion())))
	touch(t, newer)
	continued.expect(t, "MODIFIED newer")
}
