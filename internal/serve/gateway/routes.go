package gateway

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/routes/bulk"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// api returns the chain that serves the Kubernetes API, at the root and in every view.
func (g *Gateway) api(views view.Views) routes.Handler {
	server, callers := g.host.Server(), g.reads.Access
	bulkAPI := &bulk.API{Server: server, Reads: g.reads, ViewNamed: views.Named, AllowedOrigins: g.options.CORSAllowedOrigins}
	return routes.Chain(routes.Forward(callers, g.reads.Upstream),
		server.Health(g.unreadiness),
		bulkAPI.CheckOrigin,
		g.awaitStart,
		server.Admit(callers),
		routes.Own(callers, g.ownRoutes()),
		bulkAPI.Routes,
		server.Reads(g.reads.Serve),
		routes.ViewReviews(g.reads),
	)
}

func (g *Gateway) unreadiness() string {
	switch {
	case !wakeup.Happened(g.started):
		return "reading the cluster's resources and RBAC"
	case !g.reads.Pool.Warmed():
		return "filling the mirrors named by --warm and --cached-gets"
	default:
		return ""
	}
}

// awaitStart holds requests until the gateway has read the cluster's resources and RBAC.
func (g *Gateway) awaitStart(next routes.Handler) routes.Handler {
	return func(w *routes.Response, r *reads.Request) {
		select {
		case <-g.started:
			next(w, r)
		case <-r.Context().Done():
			routes.WriteError(w, r.Request, upstream.Unavailable(r.Context().Err()))
		}
	}
}

// ownRoutes returns what the gateway serves about itself.
func (g *Gateway) ownRoutes() map[string]http.Handler {
	own := map[string]http.Handler{
		status.MetricsPath: g.host.Metrics(promhttp.HandlerOpts{}, g.collect),
		status.Path:        http.HandlerFunc(g.serveStatus),
	}
	if g.options.Profiling {
		profiles := http.NewServeMux()
		profiles.HandleFunc("/debug/pprof/", pprof.Index)
		profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
		profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
		own["/debug/pprof/"] = profiles
	}
	return own
}
