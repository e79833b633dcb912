package feed

import (
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// Contents are a mirror, with what the upstream said of its resource. They have the methods
// of a Source that only read memory, for a Source to embed.
type Contents struct {
	Mirror           *mirror.Mirror
	BookmarkTemplate []byte
	WarningHeaders   []string
	// At is the revision of Mirror that Get and Snapshot read. Zero is mirror.Latest.
	At uint64
	// ProvenRV, if it is beyond At, is a revision at which the cluster had the same state.
	ProvenRV uint64
}

// Get is as in Source.
func (c *Contents) Get(key string) (*wire.Object, error) {
	if c.At == mirror.Latest {
		return c.Mirror.Get(key)
	}
	return c.Mirror.GetAt(key, c.At)
}

// Snapshot is as in Source.
func (c *Contents) Snapshot(s *selector.Selector, want Freshness) (Snapshot, error) {
	at := c.At
	if want.Match == Exact && want.RV != c.ProvenRV {
		at = want.RV
	}
	snapshot, err := c.Mirror.Snapshot(s, at)
	if err != nil {
		return Snapshot{}, err
	}
	return Snapshot{Snapshot: snapshot, ResourceVersion: max(snapshot.RV, c.ProvenRV)}, nil
}

// Subscribe is as in Source.
func (c *Contents) Subscribe(s *selector.Selector, after Snapshot, wake func()) (Subscription, error) {
	return c.SubscribeAfter(s, after.ResourceVersion, wake)
}

// SubscribeAfter follows the changes after a revision of the mirror.
func (c *Contents) SubscribeAfter(s *selector.Selector, rv uint64, wake func()) (Subscription, error) {
	subscription, err := c.Mirror.Subscribe(s, rv, wake)
	return Subscription{Subscription: subscription, After: rv, BookmarkTemplate: c.BookmarkTemplate}, err
}

// UnchangedSince is as in Source.
func (c *Contents) UnchangedSince(s *selector.Selector, t time.Time) bool {
	return c.Mirror.UnchangedSince(s, t)
}

// Warnings is as in Source.
func (c *Contents) Warnings() []string { return c.WarningHeaders }
