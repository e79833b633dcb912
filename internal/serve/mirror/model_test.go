package mirror

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A model is a mirror with no index and no cursor. It forgets nothing, and works
// out each answer from the whole history.
type model struct {
	start   time.Time
	first   uint64 // the RV of initial
	initial []*wire.Object
	history []change
	rv      uint64

	dropped      int // how much of history the journal no longer has
	journalLimit int64
}

func (m *model) stateAt(rv uint64) map[string]*wire.Object {
	state := map[string]*wire.Object{}
	for _, o := range m.initial {
		state[o.Key] = o
	}
	for _, c := range m.history {
		switch {
		case c.rv > rv:
		case c.after == nil:
			delete(state, c.before.Key)
		default:
			state[c.after.Key] = c.after
		}
	}
	return state
}

func (m *model) list(s *selector.Selector, rv uint64) []*wire.Object {
	objects := slices.DeleteFunc(slices.Collect(maps.Values(m.stateAt(rv))), func(o *wire.Object) bool { return !s.Matches(&o.Attributes) })
	slices.SortFunc(objects, func(a, b *wire.Object) int { return cmp.Compare(a.Key, b.Key) })
	return objects
}

// An arrival is an event, and when it reached the mirror.
type arrival struct {
	Event
	at time.Time
}

func (m *model) eventsAfter(s *selector.Selector, rv uint64) []arrival {
	selected := func(o *wire.Object) bool { return o != nil && s.Matches(&o.Attributes) }
	var events []arrival
	for _, c := range m.history {
		switch {
		case c.rv <= rv:
		case selected(c.after) && selected(c.before):
			events = append(events, arrival{Event{watch.Modified, c.rv, c.after}, c.at})
		case selected(c.after):
			events = append(events, arrival{Event{watch.Added, c.rv, c.after}, c.at})
		case selected(c.before):
			events = append(events, arrival{Event{watch.Deleted, c.rv, c.before}, c.at})
		}
	}
	return events
}

// floor returns the oldest RV that can still be read, and when it reached the mirror.
func (m *model) floor() (uint64, time.Time) {
	if m.dropped == 0 {
		return m.first, m.start
	}
	return m.history[m.dropped-1].rv, m.history[m.dropped-1].at
}

func (m *model) journalSize() int64 {
	var size int64
	for _, c := range m.history[m.dropped:] {
		if size += changeOverhead; c.before != nil {
			size += c.before.Size()
		}
	}
	return size
}

func (m *model) storeSize() int64 {
	var size int64
	for _, o := range m.stateAt(m.rv) {
		size += o.Size() + entryOverhead + int64(len(slices.Collect(testSchema.Terms(&o.Attributes))))*postingOverhead
	}
	return size
}

func (m *model) trim() {
	for m.dropped < len(m.history)-1 && m.journalSize() > m.journalLimit {
		m.dropped++
	}
	for m.dropped < len(m.history) && time.Since(m.history[m.dropped].at) > JournalAge {
		m.dropped++
	}
}
