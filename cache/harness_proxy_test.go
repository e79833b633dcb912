package cache_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A managerProxy is between a manager and the server. Its methods leave probes alone, so
// that a cache can still learn that its informers lag.
type managerProxy struct {
	proxy.Proxy
	expireNext atomic.Bool // whether the next watch that resumes is to get 410
}

func newManagerProxy() *managerProxy {
	p := &managerProxy{}
	p.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		resumes := proxy.IsWatch(r) && !r.URL.Query().Has("sendInitialEvents")
		if !resumes || !p.expireNext.Swap(false) {
			return false
		}
		w.WriteHeader(http.StatusGone)
		return true
	})
	return p
}

// watchesWith matches the watches, other than probes, that have part in their URL.
func watchesWith(part string) proxy.Match {
	return func(r *http.Request) bool { return !proxy.IsProbe(r) && strings.Contains(proxy.UnescapedURI(r), part) }
}

// stall keeps back the events of the watches, present and future, that have part in their URL.
func (p *managerProxy) stall(part string) (release func()) { return p.Stall(watchesWith(part)) }

// cut ends the open watches, losing what they have not delivered, and answers the first
// that resumes with 410.
func (p *managerProxy) cut() {
	p.expireNext.Store(true)
	p.Cut(watchesWith(""))
}

// open counts the open watches that have part in their URL.
func (p *managerProxy) open(part string) int { return p.Open(watchesWith(part)) }

// counts returns how many gets and lists there have been, and how many watches.
func (p *managerProxy) counts() (reads, watchesOpened int) {
	isRead := func(r *http.Request) bool {
		return r.Method == http.MethodGet && !proxy.IsWatch(r) && strings.Count(r.URL.Path, "/") > 2 // deeper than discovery
	}
	return p.Count(isRead), p.Opened(watchesWith(""))
}

// answering answers a request in the server's place, with the status that answer returns
// for its URL. If that is 0, the request passes.
func answering(answer func(url string) int) setup {
	return func(_ string, config *rest.Config, _ *manager.Options) {
		config.Wrap(proxy.Intercepting(func(w http.ResponseWriter, r *http.Request) bool {
			code := answer(proxy.UnescapedURI(r))
			if code != 0 {
				w.WriteHeader(code)
			}
			return code != 0
		}))
	}
}

// A gate stops an informer between its list and its watch.
type gate struct {
	part            string // of the watch's URL
	reached, opened chan struct{}
}

func newGate(part string) *gate { return &gate{part, make(chan struct{}), make(chan struct{})} }

func (g *gate) setup(namespace string, config *rest.Config, options *manager.Options) {
	options.Cache.DefaultEnableWatchBookmarks = new(false) // so that the list is a request of its own
	reach := sync.OnceFunc(func() { close(g.reached) })
	answering(func(url string) int {
		if strings.Contains(url, g.part) && strings.Contains(url, "watch=true") {
			reach()
			<-g.opened
		}
		return 0
	})(namespace, config, options)
}
