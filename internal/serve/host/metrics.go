package host

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/kubefan/kubefan/internal/kube/buildinfo"
	"github.com/kubefan/kubefan/internal/kube/status"
)

// A Scrape takes the samples of one request for /kubefan/metrics. No label may have a value
// that a caller chooses.
type Scrape struct{ out chan<- prometheus.Metric }

// Gauge adds a sample of the gauge kubefan_NAME.
func (s Scrape) Gauge(name, help string, value float64, labels prometheus.Labels) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Counter adds a sample of the counter kubefan_NAME.
func (s Scrape) Counter(name, help string, value float64, labels prometheus.Labels) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

func (s Scrape) add(t prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("kubefan_"+name, help, nil, labels), t, value)
}

// Metrics returns the handler of /kubefan/metrics, with what every host has and what collect
// adds. The figures are read when they are asked for, and none asks the upstream.
func (h *Host) Metrics(options promhttp.HandlerOpts, collect func(Scrape)) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(h.collect),
		collector(collect),
	)
	return promhttp.HandlerFor(registry, options)
}

type collector func(Scrape)

// Describe says nothing, since which mirrors there are changes.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(Scrape{out}) }

func (h *Host) collect(s Scrape) {
	s.Gauge("build_info", "1, with the version as a label.", 1, prometheus.Labels{"version": buildinfo.Read().Version})
	s.Gauge("certificate_expiry_timestamp_seconds", "When the serving certificate expires.", float64(h.certificate.load().Leaf.NotAfter.Unix()), nil)

	served := h.server.Stats()
	s.Gauge("watches", "Watches that are being served.", float64(served.Watches), nil)
	s.Gauge("connections", "Connections of callers that are open, other than WebSockets.", float64(h.connections.open.Load()), nil)
	const requestsHelp = "Requests, by the source of their answer."
	s.Counter("requests_total", requestsHelp, float64(served.Mirrored), prometheus.Labels{"source": status.SourceMirror})
	s.Counter("requests_total", requestsHelp, float64(served.Forwarded), prometheus.Labels{"source": status.SourceUpstream})
	s.Counter("failed_requests_total", "Requests to which kubefan itself answered 5xx.", float64(served.Failed), nil)
	s.Counter("limited_requests_total", "Requests refused for being over a limit.", float64(served.Limited), nil)
	s.Counter("stalled_clients_total", "Requests dropped because the client stopped reading.", float64(served.Stalled), nil)
	s.Gauge("request_memory_bytes", "Estimated memory that open requests have taken.", float64(max(served.Memory.Taken-served.Compressed, 0)), nil)
	s.Gauge("compressed_bytes", "Estimated memory of the objects that are kept compressed.", float64(served.Compressed), nil)
	s.Gauge("backlog_bytes", "Estimated memory that is held for slow clients, old objects included.", float64(served.Memory.Backlog), nil)
	s.Counter("dropped_backlogs_total", "Slow readers dropped to free memory.", float64(served.Memory.Dropped), nil)
	s.Counter("sent_events_total", "Watch events sent to callers, initial states and bookmarks included.", float64(served.Events), nil)
	s.Counter("sent_bytes_total", "Bytes of bodies and WebSocket frames sent to callers, after compression.", float64(served.Bytes), nil)
}
