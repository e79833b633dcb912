package mirror

import (
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Mark names what a selector selected at one resourceVersion, and keeps none of those objects alive.
// The zero value names nothing.
type Mark struct {
	RV uint64

	mirror   *Mirror
	selector *selector.Selector
}

// Mark returns that of the snapshot.
func (s *Snapshot) Mark() Mark { return Mark{s.RV, s.mirror, s.selector} }

// Mark returns that of the state which follows from the events that have been read. It is zero
// if the subscription has expired, or its mirror is closed.
func (s *Subscription) Mark() Mark {
	// With no room for an event, Read only moves past the changes that do not match.
	if _, _, err := s.Read(nil, time.Time{}); err != nil {
		return Mark{}
	}
	return Mark{s.Progress(), s.mirror, s.selector}
}

// Objects returns those of the marked state. It reports false if the mirror no longer has that.
func (m Mark) Objects() (_ []*wire.Object, ok bool) {
	if m.mirror == nil {
		return nil, false
	}
	snapshot, err := m.mirror.Snapshot(m.selector, m.RV)
	if err != nil {
		return nil, false
	}
	return snapshot.List("", 0), true
}
