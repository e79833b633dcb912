package reads

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

	mu           sync.Mutex // guards the fields below, once the first call of Pieces has set them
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
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.catchUp()
	return slices.SortedFunc(maps.Keys(s.pieces), view.Piece.Compare), err
}

// catchUp requires s.mu. The subscription has raised changed for whatever it finds.
func (s *sourceShare) catchUp() error {
	for more := s.changed != nil; more; {
		var events []mirror.Event
		var err error
		if events, more, err = s.subscription.Read(make([]mirror.Event, 0, pullSize), time.Now()); err != nil {
			return err
		}
		for _, e := range events {
			if p := pieceOf(e.Object); e.Type == watch.Deleted {
				s.pieces.Delete(p)
			} else {
				s.pieces.Insert(p)
			}
		}
	}
	return nil
}

// A pieceLease is that of the watch of one piece of a sourceShare. The server makes that watch as itself, so
// only this stops it from delivering the next version of an object that has just left the source.
type pieceLease struct {
	noLease
	share *sourceShare
	piece view.Piece
}

var errLeftSource = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the object has left the view"))

func (l pieceLease) ConfirmedUntil() (time.Time, error) {
	l.share.mu.Lock()
	defer l.share.mu.Unlock()
	if err := l.share.catchUp(); err != nil {
		return time.Time{}, err
	} else if !l.share.pieces.Has(l.piece) {
		return time.Time{}, errLeftSource
	}
	return l.noLease.ConfirmedUntil()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.subscription.Subscription != nil {
		s.subscription.Close()
	}
}
