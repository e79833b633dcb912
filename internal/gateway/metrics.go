package gateway

import (
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kubefan/kubefan/internal/server"
	"github.com/kubefan/kubefan/internal/wire"
)

// ownRoutes returns what the gateway serves about itself.
func (g *Gateway) ownRoutes() map[string]http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector{g},
	)
	routes := map[string]http.Handler{"/metrics": promhttp.HandlerFor(registry, promhttp.HandlerOpts{})}
	if g.options.Profiling {
		profiles := http.NewServeMux()
		profiles.HandleFunc("/debug/pprof/", pprof.Index)
		profiles.HandleFunc("/debug/pprof/profile", pprof.Profile)
		profiles.HandleFunc("/debug/pprof/trace", pprof.Trace)
		routes["/debug/pprof/"] = profiles
	}
	return routes
}

// A collector reads the parts' figures when it is scraped. No label takes a value
// that a caller chooses.
type collector struct{ gateway *Gateway }

// Describe says nothing, since which mirrors there are changes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emitter := func(t prometheus.ValueType) func(name, help string, value int64, labels prometheus.Labels) {
		return func(name, help string, value int64, labels prometheus.Labels) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc("kubefan_"+name, help, nil, labels), t, float64(value))
		}
	}
	gauge, counter := emitter(prometheus.GaugeValue), emitter(prometheus.CounterValue)
	g := c.gateway

	served := g.server.Stats()
	gauge("watches", "Watches that are open on the gateway.", int64(served.Watches), nil)
	gauge("upstream_watches", "Watches that are open on the upstream, forwarded ones included.", int64(g.reads.Upstream.Watches()), nil)
	const requestsHelp = "Requests, by the source of their answer."
	counter("requests_total", requestsHelp, served.Mirrored, prometheus.Labels{"source": server.SourceMirror})
	counter("requests_total", requestsHelp, served.Forwarded, prometheus.Labels{"source": server.SourceUpstream})
	counter("limited_requests_total", "Requests refused for being over a limit.", served.Limited, nil)
	counter("stalled_clients_total", "Requests dropped because the client stopped reading.", served.Stalled, nil)

	leased := g.reads.Access.Stats()
	gauge("leases", "Access decisions that are held or remembered.", int64(leased.Leases), nil)
	const reviewsHelp = "Reviews sent to the upstream."
	counter("reviews_total", reviewsHelp, leased.TokenReviews, prometheus.Labels{"kind": "TokenReview"})
	counter("reviews_total", reviewsHelp, leased.AccessReviews, prometheus.Labels{"kind": "SubjectAccessReview"})
	counter("revoked_leases_total", "Leases that the cluster refused to renew.", leased.Revoked, nil)

	pool := g.reads.Pool.Stats()
	gauge("memory_limit_bytes", "The bound on all mirrors and journals.", g.options.MemoryLimit, nil)
	counter("fills_total", "Fills of a mirror that were started.", pool.Fills, nil)
	counter("barriers_total", "Barriers sent to the upstream.", pool.Barriers, nil)
	counter("probes_total", "Probes opened on the upstream.", pool.Probes, nil)
	counter("self_checks_total", "Comparisons that found a mirror equal to the upstream.", pool.SelfChecks, nil)
	counter("mirror_mismatches_total", "Mirrors found to contradict the upstream.", pool.Mismatches, nil)
	for _, f := range pool.Feeds {
		labels := prometheus.Labels{"resource": f.Resource.String(), "encoding": "protobuf"}
		if f.Encoding == wire.JSON {
			labels["encoding"] = "json"
		}
		if f.Forwarded != "" {
			gauge("resource_forwarded", "1 for a resource that is forwarded because it may not be mirrored or does not fit.", 1, labels)
			continue
		}
		gauge("mirror_objects", "Objects in a mirror.", int64(f.Objects), labels)
		gauge("mirror_bytes", "Estimated memory of a mirror's objects and index.", f.StoreSize, labels)
		gauge("journal_bytes", "Estimated memory of a mirror's journal.", f.JournalSize, labels)
		gauge("mirror_subscriptions", "Watches on a mirror.", int64(f.Subscriptions), labels)
	}
}
