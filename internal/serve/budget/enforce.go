package budget

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

const (
	measureInterval = 250 * time.Millisecond
	// grace is how long a backlog lasts before it counts.
	grace = time.Second
)

// Run measures what is stored and what slow clients hold, and drops the worst of those,
// until ctx ends. stored returns the size of all mirrors and journals.
func (b *Budget) Run(ctx context.Context, stored func() int64) {
	for ticks := time.Tick(measureInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			b.enforce(stored())
		}
	}
}

// enforce keeps the backlogs within what is free, and within a quarter of the room so that
// slow clients cannot get all others refused.
func (b *Budget) enforce(stored int64) {
	b.mu.Lock()
	b.stored = stored
	allowed := max(min(b.room()/4, b.room()-b.taken), 0)
	backlogs := slices.Collect(maps.Keys(b.backlogs))
	b.mu.Unlock()

	cutoff := time.Now().Add(-grace)
	backlogs = slices.DeleteFunc(backlogs, func(l *Backlog) bool { return !l.began(cutoff) })

	// What a dropped backlog shared with others now counts for those, so measure again.
	var dropped int64
	sizes, total := measure(backlogs)
	for ; total > allowed; sizes, total = measure(backlogs) {
		for _, s := range worstFirst(sizes) {
			s.Close()
			s.drop()
			dropped++
			if total -= s.bytes; total <= allowed {
				break
			}
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.backlog = total
	b.dropped += dropped
}

type measured struct {
	*Backlog
	bytes int64
}

// measure returns the backlogs that are not empty, and their sum.
func measure(backlogs []*Backlog) (sizes []measured, total int64) {
	counted := map[*byte]bool{}
	for _, l := range backlogs {
		if size := l.measure(counted); size > 0 {
			sizes, total = append(sizes, measured{l, size}), total+size
		}
	}
	return sizes, total
}

// worstFirst orders backlogs by how much their caller holds in them and in its smaller ones.
// So a caller with a thousand small backlogs loses some before another loses its only one.
func worstFirst(sizes []measured) []measured {
	slices.SortFunc(sizes, func(a, b measured) int { return cmp.Compare(a.bytes, b.bytes) })
	byCaller, weights := map[string]int64{}, make(map[*Backlog]int64, len(sizes))
	for _, s := range sizes {
		byCaller[s.claim.Caller] += s.bytes
		weights[s.Backlog] = byCaller[s.claim.Caller]
	}
	slices.SortFunc(sizes, func(a, b measured) int { return cmp.Compare(weights[b.Backlog], weights[a.Backlog]) })
	return sizes
}
