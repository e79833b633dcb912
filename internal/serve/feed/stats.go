package feed

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

type poolCounters struct {
	fills, completedFills, changes, selfChecks, mismatches atomic.Int64

	barriers, probes          atomic.Int64
	comparisons, compared     atomic.Int64
	proofWaits, proofTimeouts atomic.Int64
	proofWaited               atomic.Int64 // a time.Duration
}

func (c *poolCounters) countProofWait(waited time.Duration, timedOut bool) {
	c.proofWaits.Add(1)
	c.proofWaited.Add(int64(waited))
	if timedOut {
		c.proofTimeouts.Add(1)
	}
}

// PoolStats describe a pool. The counts run from its start.
type PoolStats struct {
	// Mirrors has the largest first.
	Mirrors []status.Mirror
	// Refusals are the mirrors that were asked for and could not be kept.
	Refusals []Refusal

	Fills, CompletedFills, Changes, SelfChecks, Mismatches int64

	Barriers, Probes int64
	// Comparisons counts those that were made to prove reads fresh, and Compared the objects in them.
	Comparisons, Compared int64
	// ProofWaits counts the reads that have waited for a probe, for ProofWaited in all.
	// ProofTimeouts of them got no proof.
	ProofWaits, ProofTimeouts int64
	ProofWaited               time.Duration
}

// A Refusal says why a resource is not mirrored in one encoding.
type Refusal struct {
	Resource, Encoding string
	Why                *NotMirroredError
}

// Stats returns the pool's current figures.
func (p *Pool) Stats() PoolStats {
	c := &p.counters
	stats := PoolStats{
		Mirrors: []status.Mirror{},
		Fills:   c.fills.Load(), CompletedFills: c.completedFills.Load(), Changes: c.changes.Load(),
		SelfChecks: c.selfChecks.Load(), Mismatches: c.mismatches.Load(),
		Barriers: c.barriers.Load(), Probes: c.probes.Load(), Comparisons: c.comparisons.Load(), Compared: c.compared.Load(),
		ProofWaits: c.proofWaits.Load(), ProofTimeouts: c.proofTimeouts.Load(), ProofWaited: time.Duration(c.proofWaited.Load()),
	}
	for _, f := range p.feeds() {
		switch refusal := f.refusal(); {
		case f.Resource != p.catalog.Lookup(f.Resource.GroupVersionResource):
		case refusal != nil && !f.uidsOnly:
			stats.Refusals = append(stats.Refusals, Refusal{f.Resource.String(), f.encodingName(), refusal})
		case f.ctx.Err() == nil:
			stats.Mirrors = append(stats.Mirrors, f.status())
		}
	}
	slices.SortFunc(stats.Mirrors, func(a, b status.Mirror) int {
		return cmp.Or(cmp.Compare(b.Bytes(), a.Bytes()), strings.Compare(a.Resource, b.Resource), strings.Compare(a.Encoding, b.Encoding))
	})
	return stats
}

func (f *Feed) status() status.Mirror {
	m := status.Mirror{Resource: f.Resource.String(), Encoding: f.encodingName(), State: status.Filling, ObjectBytes: f.size.Load()}
	if !f.isFilled() {
		return m
	}
	held := f.Mirror.Stats()
	m.Objects, m.ObjectBytes, m.JournalBytes, m.Watches = held.Objects, held.StoreSize, held.JournalSize, held.Subscriptions
	proven := time.Duration(f.provenAfter.Load())
	m.ProofAgeSeconds = (time.Since(f.started) - proven).Seconds()
	if m.State = status.Following; f.interrupted.Load() {
		m.State = status.Reconnecting
	}
	return m
}

// encodingName is as in --warm, or "uids".
func (f *Feed) encodingName() string {
	switch {
	case f.uidsOnly:
		return "uids"
	case f.selection.Format.Encoding == wire.JSON:
		return "json"
	default:
		return "protobuf"
	}
}

// noteProof records that the upstream has just shown how far the mirror is complete.
func (f *Feed) noteProof() { f.provenAfter.Store(int64(time.Since(f.started))) }
