package gc_test

import (
	"net/http"
	"path"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A collectorProxy is between a collector and the cluster.
type collectorProxy struct{ proxy.Proxy }

func newProxy() *collectorProxy { return &collectorProxy{} }

// config returns the administrator's configuration, with the proxy in it.
func (p *collectorProxy) config() *rest.Config {
	config := cluster.Admin()
	config.Wrap(p.Wrap)
	return config
}

// pathEndsIn matches the requests for a resource, or for an object, of this name.
func pathEndsIn(name string) proxy.Match {
	return func(r *http.Request) bool { return path.Base(r.URL.Path) == name }
}

// stall keeps back the events of a resource's watches, until resume is called.
func (p *collectorProxy) stall(resource string) (resume func()) { return p.Stall(pathEndsIn(resource)) }

func (p *collectorProxy) openWatches(resource string) int { return p.Open(pathEndsIn(resource)) }

// count returns how many requests so far have had all of these parts in their method and path.
func (p *collectorProxy) count(parts ...string) int { return p.Count(proxy.PathHas(parts...)) }

// answer has handler answer the gets of one object.
func (p *collectorProxy) answer(name string, handler http.HandlerFunc) {
	p.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || !pathEndsIn(name)(r) {
			return false
		}
		handler(w, r)
		return true
	})
}
