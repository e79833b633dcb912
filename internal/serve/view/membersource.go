package view

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
)

// A MemberState is what one read sees of Members.
type MemberState struct {
	Members *Members
	Version
	// BookmarkTemplate and WarningHeaders are as in feed.Contents.
	BookmarkTemplate []byte
	WarningHeaders   []string
	// Replicated says that other servers, which clients take for this one, have Members of their own.
	Replicated bool
}

// A FindState returns the state of some Members once that is as fresh as a read asks for.
// It fails as feed.Source.WaitFresh does.
type FindState func(context.Context, feed.Freshness) (MemberState, error)

// NewMemberSource returns the source of one read of Members. It applies their rules: a list
// has one page, and a watch is resumed only as the continuation of a list.
func NewMemberSource(read Read, find FindState) (feed.Source, error) {
	if read.LaterPage {
		return nil, apierrors.NewResourceExpired("this list of a node's view has no further pages; list again")
	}
	return &memberSource{read: read, find: find}, nil
}

type memberSource struct {
	read Read
	find FindState

	// These are set by WaitFresh.
	feed.Contents
	state MemberState
}

func (m *memberSource) WaitFresh(ctx context.Context, want feed.Freshness) error {
	state, err := m.find(ctx, want)
	if err != nil {
		return err
	}
	m.state = state
	m.Contents = feed.Contents{Mirror: state.Members.Mirror, At: state.Position, BookmarkTemplate: state.BookmarkTemplate, WarningHeaders: state.WarningHeaders}
	return nil
}

func (m *memberSource) Snapshot(s *selector.Selector, _ feed.Freshness) (feed.Snapshot, error) {
	snapshot, err := m.Mirror.Snapshot(s, m.At)
	if err != nil {
		return feed.Snapshot{}, err
	}
	if m.read.Info.Verb == "list" {
		key := m.read.listKey(m.state.ResourceVersion)
		if m.state.Replicated && m.state.ofObject {
			// A client that last heard of that object on another replica presents the same
			// number, and that replica may have been behind on the pods.
			key.connection = m.read.Connection
		}
		m.state.Members.lists.add(key, m.state.earliest)
	}
	return feed.Snapshot{Snapshot: snapshot, ResourceVersion: m.state.ResourceVersion, OnePage: true}, nil
}

func (m *memberSource) Subscribe(s *selector.Selector, after feed.Snapshot, wake func()) (feed.Subscription, error) {
	return m.subscribeAt(s, after.RV, wake)
}

func (m *memberSource) Resume(ctx context.Context, s *selector.Selector, after feed.Freshness, wake func()) (feed.Subscription, error) {
	want := after
	if after.Match == feed.Exact {
		want = feed.Freshness{Match: feed.Any} // with no time of arrival, since its list had the proof
	}
	err := m.WaitFresh(ctx, want)
	if err != nil {
		return feed.Subscription{}, err
	}
	position := m.At
	if after.Match == feed.Exact {
		if position, err = m.state.Members.lists.take(m.read.listKey(after.RV), m.read.Connection); err != nil {
			return feed.Subscription{}, err
		}
	}
	return m.subscribeAt(s, position, wake)
}

func (m *memberSource) subscribeAt(s *selector.Selector, position uint64, wake func()) (feed.Subscription, error) {
	subscription, err := m.SubscribeAfter(s, position, wake)
	subscription.After, subscription.Unordered = m.state.ResourceVersion, true
	return subscription, err
}
