package view

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A namespaceSet is the namespaces of a view as one request sees them, from the gateway's mirror.
// It must be closed, unless wake is nil.
type namespaceSet struct {
	view namespaceView
	only string // unless it is empty, the one name that matters
	wake func() // called when the set may have changed since it was read

	arrived      time.Time // of the request; zero once the set has been proven fresh for it
	subscription *mirror.Subscription
}

func (v namespaceView) newNamespaceSet(only string, wake func()) *namespaceSet {
	return &namespaceSet{view: v, only: only, wake: wake, arrived: time.Now()}
}

// read returns the names in order, and their revision. It fails as Part.Open does.
func (n *namespaceSet) read(ctx context.Context) (names []string, rv uint64, err error) {
	views := n.view.views
	f, err := openFeed(ctx, views.Pool, views.Catalog.Lookup(Namespaces), wire.Protobuf)
	if err != nil {
		return nil, 0, err
	}
	field := fields.Everything()
	if n.only != "" {
		field = fields.OneTermEqualSelector(metav1.ObjectNameField, n.only)
	}
	want := feed.Freshness{Match: feed.Current, Arrived: n.arrived, OpensWatch: n.wake != nil}
	if want.Selector, err = selector.New(f.Resource.Schema, "", n.view.labels, field); err != nil {
		return nil, 0, apierrors.NewBadRequest(err.Error())
	}

	source := f.ForRead()
	if !n.arrived.IsZero() {
		if err := source.WaitFresh(ctx, want); err != nil {
			return nil, 0, err
		}
	}
	state, err := source.Snapshot(want.Selector, want)
	if err != nil {
		return nil, 0, err
	}
	if n.arrived = (time.Time{}); n.wake != nil {
		n.close()
		if n.subscription, err = f.Mirror.Subscribe(want.Selector, state.RV, n.wake); err != nil {
			return nil, 0, mirror.ErrClosed
		}
		if _, more, err := n.subscription.Read(nil, time.Now()); more || err != nil {
			n.wake()
		}
	}
	for _, o := range state.List("", 0) {
		names = append(names, o.Name)
	}
	return names, state.ResourceVersion, nil
}

func (n *namespaceSet) close() {
	if n.subscription != nil {
		n.subscription.Close()
	}
}
