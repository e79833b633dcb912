package gateway

import (
	"net/http"
	"net/http/pprof"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/buildinfo"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// shownCallers is more than a window has room for beside the mirrors.
const shownCallers = 50

// ownRoutes returns what the gateway serves about itself.
func (g *Gateway) ownRoutes() map[string]http.Handler {
	routes := map[string]http.Handler{
		"/metrics":  g.host.Metrics(promhttp.HandlerOpts{}, g.collect),
		status.Path: http.HandlerFunc(g.serveStatus),
	}
	if g.options.Profiling {
		profiles := http.NewServeMux()
		profiles.HandleFunc("/debug/pprof/", pprof.Index)
		profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
		profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
		routes["/debug/pprof/"] = profiles
	}
	return routes
}

func (g *Gateway) serveStatus(w http.ResponseWriter, _ *http.Request) {
	pool := g.reads.Pool.Stats()
	s := status.Status{
		Build:            buildinfo.Read(),
		UptimeSeconds:    time.Since(g.createdAt).Seconds(),
		Upstream:         status.Upstream{Watches: g.reads.Upstream.Watches()},
		MemoryLimitBytes: g.options.MemoryLimit,
		Mirrors:          pool.Mirrors,
		Unmirrored:       g.reads.Pool.Unmirrored(pool.Refusals),
	}
	s.Replica, _ = os.Hostname()
	s.Served, s.ActiveCallers, s.Callers = g.server.Meter().Heaviest(shownCallers)
	if err := g.reads.Upstream.LastFailure(); err != nil {
		s.Upstream.Error = err.Error()
	}
	w.Header().Set("Cache-Control", "no-cache, private")
	responsewriters.WriteRawJSON(http.StatusOK, s, w)
}
