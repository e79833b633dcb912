package node

import "github.com/kubefan/kubefan/internal/serve/host"

func (n *Node) collect(s host.Scrape) {
	var stale float64
	for _, c := range n.copies {
		if c.state.Load().Mirror != nil && !c.following.Load() {
			stale++
		}
	}
	s.Gauge("node_stale_copies", "Copies of a resource that are served while no watch keeps them current.", stale, nil)
}
