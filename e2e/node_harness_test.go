package e2e

import (
	"fmt"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/node"
	"github.com/kubefan/kubefan/internal/testkit"
)

// A nodeAPI is a kubefan node in this process.
type nodeAPI struct{ *testkit.Node }

// launchNodeAPI runs the site's node API until the test ends, and does not wait for it.
func (s site) launchNodeAPI(t testing.TB, upstream *rest.Config, options node.Options) nodeAPI {
	t.Helper()
	options.Name, options.Upstream = s.node, upstream
	return nodeAPI{testkit.LaunchNode(t, options)}
}

func (s site) startNodeAPI(t testing.TB, upstream *rest.Config, options node.Options) nodeAPI {
	t.Helper()
	n := s.launchNodeAPI(t, upstream, options)
	must(t, n.AwaitReady(t.Context()))
	return n
}

func (n nodeAPI) configFor(caller *rest.Config) *rest.Config { return n.ConfigFor(caller) }

func (n nodeAPI) as(t testing.TB, caller *rest.Config) *endpoint {
	t.Helper()
	return connect(t, n.configFor(caller))
}

func (e *endpoint) awaitStatus(t testing.TB, r request, want int) {
	t.Helper()
	eventually(t, func() error {
		if a := e.do(t, r); a.status != want {
			return fmt.Errorf("%s got %s, want status %d", r, a, want)
		}
		return nil
	})
}
