package node

import (
	"context"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
)

// A copySource is the feed.Source of one read of Pods or the Node.
type copySource struct {
	feed.Contents
}

// WaitFresh can only wait for a revision that the read names.
func (s *copySource) WaitFresh(ctx context.Context, want feed.Freshness) error {
	if want.Match != feed.NotOlderThan && want.Match != feed.Exact {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, feed.FutureTimeout)
	defer cancel()
	err := s.Mirror.WaitFor(ctx, want.RV)
	if ctx.Err() != nil {
		return storage.NewTooLargeResourceVersionError(want.RV, s.Mirror.RV(), 1)
	}
	return err
}

func (s *copySource) Resume(_ context.Context, selection *selector.Selector, after feed.Freshness, wake func()) (feed.Subscription, error) {
	if after.Match != feed.Exact {
		after.RV = s.Mirror.RV()
	}
	return s.SubscribeAfter(selection, after.RV, wake)
}
