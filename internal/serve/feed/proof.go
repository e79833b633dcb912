package feed

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// A Proof says that, of what a read selects, the mirror's state at the revision At is the
// cluster's at RV. That is a state and not a history: in between, an object may have come and
// gone. The zero value says that the mirror's latest state is fresh.
type Proof struct {
	At, RV uint64
	scope  scope
}

// Holds reports whether a proof also holds for the mirror's state at a revision after At. It does
// unless an object is there that the cluster has deleted since.
func (f *Feed) Holds(p Proof, rv uint64) bool {
	if rv == p.At || rv >= p.RV {
		return true
	}
	selection, err := p.scope.selector(f.selection.Schema)
	if err != nil {
		return false
	}
	since, err := f.Mirror.Subscribe(selection, p.At, func() {})
	if err != nil {
		return false
	}
	defer since.Close()

	count := map[watch.EventType]int{}
	for events, more := make([]mirror.Event, 0, 16), true; more && err == nil; {
		events, more, err = since.Read(events[:0], time.Now())
		for _, e := range events {
			if e.RV <= rv {
				count[e.Type]++
			}
		}
	}
	return err == nil && count[watch.Added] == count[watch.Deleted]
}

// ForRead returns the feed as the Source of one read.
func (f *Feed) ForRead() Source { return &readSource{Contents: f.Contents, feed: f} }

type readSource struct {
	Contents
	feed *Feed
}

func (s *readSource) WaitFresh(ctx context.Context, want Freshness) error {
	proof, err := s.feed.Prove(ctx, want)
	if proof.RV > proof.At {
		s.At, s.ProvenRV = proof.At, proof.RV
	}
	return err
}

// Resume needs no proof, since a subscription may start ahead of the mirror.
func (s *readSource) Resume(ctx context.Context, selection *selector.Selector, after Freshness, wake func()) (_ Subscription, err error) {
	rv := after.RV
	if after.Match == Current || after.Match == Any {
		if rv, err = s.feed.revisionFor(ctx, after); err != nil {
			return Subscription{}, err
		}
	}
	return s.SubscribeAfter(selection, rv, wake)
}
