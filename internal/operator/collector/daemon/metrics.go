package daemon

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/kubefan/kubefan/internal/operator/collector"
)

var (
	leader     = describe("leader", "1 while this process collects garbage.")
	resources  = describe("resources", "Resources that are watched.")
	unreadable = describe("blind_spots", "Resources that cannot be watched, and so hold up orphan and foreground deletions.")
	objects    = describe("objects", "Objects in the ownership graph.")
	queued     = describe("queued_objects", "Objects that wait for a worker, or are being processed by one.")
	retrying   = describe("retrying_objects", "Objects whose last attempt did not finish, by cause.", "cause")
	actions    = describe("actions_total", "Writes to objects, by action.", "action")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("kubefan_gc_"+name, help, labels, nil)
}

// metrics is a prometheus.Collector that reads the garbage collector's Stats at each scrape.
type metrics struct {
	collector *collector.Collector
	leading   *atomic.Bool
}

func (m metrics) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), m)
	return registry
}

func (m metrics) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, out) }

func (m metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	if m.leading.Load() {
		gauge(leader, 1)
	} else {
		gauge(leader, 0)
	}
	stats := m.collector.Stats()
	gauge(resources, stats.Resources)
	gauge(unreadable, stats.Unreadable)
	gauge(objects, stats.Objects)
	gauge(queued, stats.Queued)
	for _, cause := range collector.Causes {
		gauge(retrying, stats.Retrying[cause], string(cause))
	}
	for verb, n := range stats.Applied {
		out <- prometheus.MustNewConstMetric(actions, prometheus.CounterValue, float64(n), string(verb))
	}
}
