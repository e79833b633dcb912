package reads

import (
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// A sourceShare is the view.Share that has a piece for each object of a source.
type sourceShare struct {
	source   feed.Source
	selector *selector.Selector
	arrived  time.Time
	lease    *access.Lease
	changed  wakeup.Signal // nil for a list

	// These are set by the first call of Pieces.
	pieces       sets.Set[view.Piece]
	rv           uint64
	subscription feed.Subscription
}

func (s *sourceShare) Pieces(ctx context.Context, _ view.Reader) ([]view.Piece, error) {
	if s.pieces == nil {
		if err := s.start(ctx); err != nil {
			return nil, err
		}
	}
	for more := s.changed != nil; more; {
		var events []mirror.Event
		var err error
		if events, more, err = s.subscription.Read(make([]mirror.Event, 0, pullSize), time.Now()); err != nil {
			return nil, err
		}
		for _, e := range events {
			if p := pieceOf(e.Object); e.Type == watch.Deleted {
				s.pieces.Delete(p)
			} else {
				s.pieces.Insert(p)
			}
		}
	}
	return slices.SortedFunc(maps.Keys(s.pieces), view.Piece.Compare), nil
}

func (s *sourceShare) start(ctx context.Context) error {
	want := feed.Freshness{Match: feed.Current, Arrived: s.arrived, Selector: s.selector}
	if err := s.source.WaitFresh(ctx, want); err != nil {
		return err
	}
	state, err := s.source.Snapshot(s.selector, want)
	if err != nil {
		return err
	}
	s.pieces, s.rv = sets.New[view.Piece](), state.ResourceVersion
	for _, o := range state.List("", 0) {
		s.pieces.Insert(pieceOf(o))
	}
	if s.changed != nil {
		s.subscription, err = s.source.Subscribe(s.selector, state, s.changed.Raise)
	}
	return err
}

func (s *sourceShare) Changed() <-chan struct{}                 { return s.changed }
func (s *sourceShare) Revision(context.Context) (uint64, error) { return s.rv, nil }
func (*sourceShare) Via() view.View                             { return nil }
func (s *sourceShare) Lease() *access.Lease                     { return s.lease }

func (s *sourceShare) Close() {
	if s.subscription.Subscription != nil {
		s.subscription.Close()
	}
}
