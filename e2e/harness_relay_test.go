package e2e

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// relayHooks let a test come between a gateway and kube-apiserver. Each may block.
type relayHooks struct {
	// before runs before a request is passed on.
	before func(*http.Request)
	// rewrite replaces each response body, or each frame of a watch.
	rewrite func(*http.Request, []byte) []byte
}

// A relay is a proxy in front of kube-apiserver, for callers with tokens.
type relay struct {
	proxy.Proxy
	server *httptest.Server
}

func startRelay(t testing.TB, hooks relayHooks) *relay {
	t.Helper()
	r := &relay{Proxy: proxy.Proxy{Rewrite: hooks.rewrite}}
	if hooks.before != nil {
		r.Intercept(observing(hooks.before))
	}
	r.server = startTLSServer(t, r.Handler(t, cluster.Admin()))
	return r
}

// observing returns an interception that calls observe, and lets every request pass.
func observing(observe func(*http.Request)) proxy.Interception {
	return func(_ http.ResponseWriter, r *http.Request) bool {
		observe(r)
		return false
	}
}

// A watchCount tells how many watches of one path a relay has seen.
type watchCount struct{ started, open int }

func (r *relay) watchesOf(path string) watchCount {
	match := func(req *http.Request) bool { return isWatch(req) && req.URL.Path == path }
	return watchCount{started: r.Count(match), open: r.Open(match)}
}

// A cable passes TCP connections on to a server while it is plugged in.
type cable struct{ *proxy.Link }

// through returns a config that reaches the same server by way of a new, unplugged cable.
func through(t testing.TB, config *rest.Config) (*rest.Config, *cable) {
	t.Helper()
	config, link := proxy.StartLink(t, config)
	c := &cable{link}
	c.plug(false)
	return config, c
}

func (c *cable) plug(in bool) { c.Set(proxy.Condition{Cut: !in}) }

func startTLSServer(t testing.TB, handler http.Handler) *httptest.Server {
	return proxy.StartTLSServer(t, handler)
}

// adminOf returns the administrator's configuration, pointed at a test's own server.
func adminOf(server *httptest.Server) *rest.Config { return proxy.ConfigFor(server, cluster.Admin()) }

func isWatch(r *http.Request) bool { return proxy.IsWatch(r) }
