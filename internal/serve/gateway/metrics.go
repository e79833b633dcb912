package gateway

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// collect adds the metrics that only a gateway has.
func (g *Gateway) collect(s host.Scrape) {
	s.Gauge("upstream_watches", "Watches that are open on the upstream, forwarded ones included.", float64(g.reads.Upstream.Watches()), nil)
	s.Gauge("upstream_reachable", "1 if the upstream answered the gateway's last request.", oneIf(g.reads.Upstream.LastFailure() == nil), nil)
	s.Gauge("memory_limit_bytes", "The bound on mirrors, journals and requests together.", float64(g.options.MemoryLimit), nil)

	leased := g.reads.Access.Stats()
	s.Gauge("leases", "Access decisions that are held or remembered.", float64(leased.Leases), nil)
	const reviewsHelp = "Reviews sent to the upstream."
	s.Counter("reviews_total", reviewsHelp, float64(leased.TokenReviews), prometheus.Labels{"kind": "TokenReview"})
	s.Counter("reviews_total", reviewsHelp, float64(leased.AccessReviews), prometheus.Labels{"kind": "SubjectAccessReview"})
	s.Counter("revoked_leases_total", "Leases that the cluster refused to renew.", float64(leased.Revoked), nil)

	pool := g.reads.Pool.Stats()
	collectPool(s, pool)
	for _, m := range pool.Mirrors {
		collectMirror(s, m)
	}
	for _, r := range pool.Refusals {
		s.Gauge("resource_forwarded", "1 for a resource that is forwarded because it may not be mirrored or does not fit.", 1,
			prometheus.Labels{"resource": r.Resource, "encoding": r.Encoding})
	}
	for _, u := range g.reads.Pool.Unmirrored(pool.Refusals) {
		s.Gauge("resource_unmirrored", "1 for each resource that is forwarded or not served, with the reason.", 1,
			prometheus.Labels{"resource": u.Resource, "reason": string(u.Reason)})
	}
}

func collectPool(s host.Scrape, pool feed.PoolStats) {
	s.Counter("fills_total", "Fills of a mirror that were started.", float64(pool.Fills), nil)
	s.Counter("completed_fills_total", "Fills that ended with a mirror.", float64(pool.CompletedFills), nil)
	s.Counter("mirror_changes_total", "Changes that mirrors have taken from the upstream after their fills.", float64(pool.Changes), nil)
	s.Counter("barriers_total", "Barriers sent to the upstream.", float64(pool.Barriers), nil)
	s.Counter("comparisons_total", "Lists sent to the upstream to prove reads fresh, other than barriers.", float64(pool.Comparisons), nil)
	s.Counter("compared_objects_total", "The objects in those lists.", float64(pool.Compared), nil)
	s.Counter("probes_total", "Probes opened on the upstream.", float64(pool.Probes), nil)
	s.Counter("proof_waits_total", "Reads that have waited for a probe.", float64(pool.ProofWaits), nil)
	s.Counter("proof_wait_seconds_total", "The time that reads have waited for probes.", pool.ProofWaited.Seconds(), nil)
	s.Counter("proof_timeouts_total", "Reads for which no probe gave a proof in time.", float64(pool.ProofTimeouts), nil)
	s.Counter("self_checks_total", "Self-checks that found a mirror equal to the upstream.", float64(pool.SelfChecks), nil)
	s.Counter("mirror_mismatches_total", "Mirrors found to contradict the upstream.", float64(pool.Mismatches), nil)
}

func collectMirror(s host.Scrape, m status.Mirror) {
	labels := prometheus.Labels{"resource": m.Resource, "encoding": m.Encoding}
	s.Gauge("mirror_objects", "Objects in a mirror.", float64(m.Objects), labels)
	s.Gauge("mirror_bytes", "Estimated memory of a mirror's objects and index.", float64(m.ObjectBytes), labels)
	s.Gauge("journal_bytes", "Estimated memory of a mirror's journal.", float64(m.JournalBytes), labels)
	s.Gauge("mirror_subscriptions", "Watches on a mirror.", float64(m.Watches), labels)
	s.Gauge("mirror_following", "1 if a mirror is filled and a watch keeps it current.", oneIf(m.State == status.Following), labels)
	s.Gauge("mirror_proof_age_seconds", "The time since the upstream last showed how far a mirror is complete.", m.ProofAgeSeconds, labels)
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}
