package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// A copyRead is one read of a copy.
type copyRead struct {
	copy *localCopy
	// cachedKey, unless it is empty, is that of a get which needs no proof if the copy has its object.
	cachedKey string
}

// fresh returns a state that reflects the writes before the read arrived. While the node is
// cut off it returns what the copy has instead, with a warning.
func (r copyRead) fresh(ctx context.Context, arrived time.Time) (_ proof, warnings []string, err error) {
	c := r.copy
	if p, err := c.latest(); err == nil && r.cachedKey != "" && c.following.Load() {
		if o, _ := p.state.Mirror.GetAt(r.cachedKey, p.position); o != nil {
			return p, nil, nil
		}
	}
	p, err := c.prove(ctx, arrived)
	if !errors.Is(err, errCutOff) {
		return p, nil, err
	}
	if p, err = c.latest(); err != nil {
		return p, nil, err
	}
	age := time.Since(*c.confirmed.Load()).Round(time.Second)
	return p, []string{fmt.Sprintf(`299 - "kubefan node is cut off from its upstream; this answer was last known to be current %v ago"`, age)}, nil
}

// findMembers is the view.FindState of a referenced resource.
func (r copyRead) findMembers(ctx context.Context, want feed.Freshness) (view.MemberState, error) {
	held, err := r.copy.latest()
	if err != nil {
		return view.MemberState{}, err
	}
	found := held.state.memberState()
	if want.Match == feed.Any && (want.Arrived.IsZero() || !found.IsReused()) {
		return found, nil
	}

	// No resourceVersion names a state of a view, so a read that gives one is proven too. A proof
	// also brings a new resourceVersion, which spares the watch that follows from repeating changes.
	p, warnings, err := r.fresh(ctx, want.Arrived)
	if err != nil && want.Match == feed.Any {
		return found, nil
	} else if err != nil {
		return view.MemberState{}, err
	}
	p.state.members.Advance(p.position, p.rv)
	found = p.state.memberState()
	found.WarningHeaders = warnings
	return found, nil
}

func (s *copyState) memberState() view.MemberState {
	return view.MemberState{Members: s.members, Version: s.members.Version(), BookmarkTemplate: s.BookmarkTemplate}
}

// A copySource is the feed.Source of one read of Pods or the Node.
type copySource struct {
	copyRead
	feed.Contents
}

func (s *copySource) WaitFresh(ctx context.Context, want feed.Freshness) error {
	switch {
	case want.ForBookmark:
		return feed.ErrUnproven
	case want.Match == feed.Any || want.Match != feed.Current && s.Mirror.RV() >= want.RV:
		return nil
	case want.Match == feed.Exact:
		return s.waitFor(ctx, want.RV)
	}
	p, warnings, err := s.fresh(ctx, want.Arrived)
	if err != nil {
		return err
	}
	if s.Contents = p.state.Contents; p.rv < want.RV {
		return s.waitFor(ctx, want.RV)
	}
	s.At, s.ProvenRV, s.WarningHeaders = p.position, p.rv, warnings
	return nil
}

// Snapshot gives a list one page if its revision is beyond the copy's, since a later page could not be had there.
func (s *copySource) Snapshot(selection *selector.Selector, want feed.Freshness) (feed.Snapshot, error) {
	snapshot, err := s.Contents.Snapshot(selection, want)
	snapshot.OnePage = err == nil && snapshot.ResourceVersion > snapshot.RV
	return snapshot, err
}

// waitFor gives the copy as long to reach a revision as kube-apiserver gives its cache.
func (s *copySource) waitFor(ctx context.Context, rv uint64) error {
	ctx, cancel := context.WithTimeout(ctx, feed.FutureTimeout)
	defer cancel()
	err := s.Mirror.WaitFor(ctx, rv)
	if ctx.Err() != nil {
		return storage.NewTooLargeResourceVersionError(rv, s.Mirror.RV(), 1)
	}
	return err
}

func (s *copySource) Resume(ctx context.Context, selection *selector.Selector, after feed.Freshness, wake func()) (feed.Subscription, error) {
	if after.Match != feed.Exact {
		if err := s.WaitFresh(ctx, after); err != nil {
			return feed.Subscription{}, err
		}
		after.RV = cmp.Or(s.ProvenRV, s.Mirror.RV())
	}
	return s.SubscribeAfter(selection, after.RV, wake)
}
