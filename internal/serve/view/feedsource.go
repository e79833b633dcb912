package view

import (
	"context"
	"errors"

	"github.com/kubefan/kubefan/internal/serve/feed"
)

// A feedSource is a feed as the Source of a read that cannot be forwarded.
type feedSource struct{ *feed.Feed }

func (s feedSource) WaitFresh(ctx context.Context, want feed.Freshness) error {
	_, err := prove(ctx, s.Feed, want)
	return err
}

// prove is WaitFresh, but compares the mirror with the upstream if a probe cannot prove it. It
// then returns the revision of that comparison, which the mirror's RV does not show.
func prove(ctx context.Context, f *feed.Feed, want feed.Freshness) (compared uint64, err error) {
	if err = f.WaitFresh(ctx, want); errors.Is(err, feed.ErrUnproven) && want.Match == feed.Current {
		return f.Compare(ctx, want.Arrived)
	}
	return 0, err
}
