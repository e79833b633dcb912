package gc_test

import (
	"net/http"
	"path"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A link is the proxy between a collector and the cluster.
type link struct{ proxy.Proxy }

func newLink() *link { return &link{} }

// config returns the administrator's configuration, with the proxy in it.
func (l *link) config() *rest.Config {
	config := cluster.Admin()
	config.Wrap(l.Wrap)
	return config
}

// pathEndsIn matches the requests for a resource, or for an object, of this name.
func pathEndsIn(name string) proxy.Match {
	return func(r *http.Request) bool { return path.Base(r.URL.Path) == name }
}

// stall keeps back the events of a resource's watches, until resume is called.
func (l *link) stall(resource string) (resume func()) { return l.Stall(pathEndsIn(resource)) }

func (l *link) openWatches(resource string) int { return l.Open(pathEndsIn(resource)) }

// count returns how many requests so far have had all of these parts in their method and path.
func (l *link) count(parts ...string) int { return l.Count(proxy.PathHas(parts...)) }

// answer has handler answer the gets of one object.
func (l *link) answer(name string, handler http.HandlerFunc) {
	l.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method != http.MethodGet || !pathEndsIn(name)(r) {
			return false
		}
		handler(w, r)
		return true
	})
}
