package gateway

import (
	"net/http"
	"os"
	"time"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/buildinfo"
	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

// shownCallers is more than a window has room for beside the mirrors.
const shownCallers = 50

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
	s.Served, s.ActiveCallers, s.Callers = g.host.Server().Meter().Heaviest(shownCallers)
	if err := g.reads.Upstream.LastFailure(); err != nil {
		s.Upstream.Error = err.Error()
	}
	w.Header().Set("Cache-Control", routes.NoCache)
	responsewriters.WriteRawJSON(http.StatusOK, s, w)
}
