package upstream

import (
	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/mirror"
	"github.com/kubefan/kubefan/internal/wire"
)

// A FeedStatus describes one feed.
type FeedStatus struct {
	Resource *catalog.Resource
	Encoding wire.Encoding
	mirror.Stats
	// Forwarded is why the resource is not mirrored, or "".
	Forwarded string
}

// PoolStats describe a pool. The counts run from its start.
type PoolStats struct {
	Feeds                                           []FeedStatus
	Fills, Barriers, Probes, SelfChecks, Mismatches int64
}

// Stats returns the pool's current figures.
func (p *Pool) Stats() PoolStats {
	stats := PoolStats{
		Fills:      p.counters.fills.Load(),
		Barriers:   p.counters.barriers.Load(),
		Probes:     p.counters.probes.Load(),
		SelfChecks: p.counters.selfChecks.Load(),
		Mismatches: p.counters.mismatches.Load(),
	}
	for _, f := range p.feeds() {
		if f.Resource != p.catalog.Lookup(f.Resource.GroupVersionResource) {
			continue
		}
		status := FeedStatus{Resource: f.Resource, Encoding: f.Format.Encoding}
		if refusal := f.refusal(); refusal != nil {
			status.Forwarded = refusal.Reason
		} else if f.isFilled() {
			status.Stats = f.Mirror.Stats()
		}
		stats.Feeds = append(stats.Feeds, status)
	}
	return stats
}
