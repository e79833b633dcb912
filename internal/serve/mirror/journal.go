package mirror

import (
	"sort"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// DefaultJournalSize is the bound on a journal, in bytes, until Trim sets another.
	DefaultJournalSize = 32 << 20
	// JournalAge is how long a journal keeps a change. It is etcd's usual
	// compaction interval, beyond which no client can count on history.
	JournalAge = 5 * time.Minute

	changeOverhead = 64 // a change and its place in the journal, in bytes
)

// A change is one write. It is shared with readers and never modified.
type change struct {
	rv            uint64
	at            time.Time    // when it reached the mirror
	before, after *wire.Object // nil where the object did not exist
}

func (c *change) key() string {
	if c.after != nil {
		return c.after.Key
	}
	return c.before.Key
}

// size returns the memory that only c keeps alive.
func (c *change) size() int64 {
	if c.before == nil {
		return changeOverhead
	}
	return changeOverhead + c.before.Size()
}

// eventType returns how c looks to a watch on s, or "" if it does not show.
func (c *change) eventType(s *selector.Selector) watch.EventType {
	was := c.before != nil && s.Matches(&c.before.Attributes)
	is := c.after != nil && s.Matches(&c.after.Attributes)
	switch {
	case was && is:
		return watch.Modified
	case is:
		return watch.Added
	case was:
		return watch.Deleted
	default:
		return ""
	}
}

// A journal holds the recent changes to one resource. Mirror.mu guards it.
type journal struct {
	// Invariant: changes holds every change after floor, oldest first, and
	// size <= limit unless it holds just one.
	floor       uint64
	floorAt     time.Time // no change up to floor reached the mirror after this
	changes     []*change
	size, limit int64

	pins pins // take over the count of the objects that leave the journal
}

func (j *journal) append(c *change) {
	j.changes = append(j.changes, c)
	j.size += c.size()
	j.trim(c.at.Add(-JournalAge))
}

// trim drops the changes that do not fit, and those that reached the mirror before a time.
func (j *journal) trim(before time.Time) {
	for len(j.changes) > 0 {
		oldest := j.changes[0]
		if (j.size <= j.limit || len(j.changes) == 1) && !oldest.at.Before(before) {
			return
		}
		j.floor, j.floorAt = oldest.rv, oldest.at
		j.size -= oldest.size()
		if o := oldest.before; o != nil {
			j.pins.keep(oldObject{from: o.RV, until: oldest.rv, size: o.Size()})
		}
		j.changes[0] = nil
		j.changes = j.changes[1:]
	}
}

// after returns the changes after rv. The slice is valid while the lock is held.
func (j *journal) after(rv uint64) []*change {
	return j.changes[sort.Search(len(j.changes), func(i int) bool { return j.changes[i].rv > rv }):]
}
