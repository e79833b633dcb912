package node

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

func (n *Node) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubefan_watches", Help: "Watches that are open on the node API."},
			func() float64 { return float64(n.server.Stats().Watches) }),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "kubefan_node_stale_copies", Help: "Copies of a resource that are served while no watch keeps them current."},
			func() (stale float64) {
				for _, c := range n.memory {
					if c.state.Load().holding != nil && !c.current.Load() {
						stale++
					}
				}
				return stale
			}),
	)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}
