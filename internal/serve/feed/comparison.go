package feed

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strconv"
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// catchUpWait is how long a mirror that differs from a comparison is first given to catch up. It
// doubles with each list, so that a mirror which is stuck does not cost the upstream hundreds.
const catchUpWait = 20 * time.Millisecond

// A Comparison says that the mirror's state at the revision At is the upstream's at RV, or later.
// It proves a state and not a history: in between, an object may have come and gone. The zero
// value is that of a read which needed none.
type Comparison struct{ At, RV uint64 }

// Covers reports whether the mirror's state at a revision is as fresh as the comparison.
func (c Comparison) Covers(rv uint64) bool { return rv == c.At || rv >= c.RV }

// Prove is WaitFresh for a read that has no other way to an answer. If a probe gives no proof, and
// the read's Bypass has none to offer, it compares the mirror with the upstream.
func (f *Feed) Prove(ctx context.Context, want Freshness) (Comparison, error) {
	err := f.WaitFresh(ctx, want)
	switch {
	case !errors.Is(err, ErrUnproven) || want.Match == Exact || want.ForBookmark:
		return Comparison{}, err
	case want.Bypass != nil && want.Bypass(func() {}):
		return Comparison{}, nil
	case want.Match == NotOlderThan:
		return f.compare(ctx, time.Now()) // the cluster has reached want.RV only by now
	default:
		return f.compare(ctx, want.Arrived)
	}
}

// ForRead returns the feed as the Source of one read, which is proven with Prove.
func (f *Feed) ForRead() Source { return &readSource{Contents: f.Contents, feed: f} }

type readSource struct {
	Contents
	feed *Feed
}

func (s *readSource) WaitFresh(ctx context.Context, want Freshness) error {
	compared, err := s.feed.Prove(ctx, want)
	if compared != (Comparison{}) {
		s.At, s.ProvenRV = compared.At, compared.RV
	}
	return err
}

func (s *readSource) Resume(ctx context.Context, selection *selector.Selector, after Freshness, wake func()) (Subscription, error) {
	return s.feed.Resume(ctx, selection, after, wake)
}

// compare lists the metadata of the whole resource, after the given time, and waits for the mirror to match it.
func (f *Feed) compare(ctx context.Context, arrived time.Time) (Comparison, error) {
	return f.comparisons.Do(ctx, arrived, func() (Comparison, error) {
		deadline := time.Now().Add(proofTimeout)
		for pause := catchUpWait; time.Now().Before(deadline); pause *= 2 {
			listed, err := f.listVersions(url.Values{})
			if err != nil {
				return Comparison{}, upstream.Unavailable(err)
			}
			for range 2 {
				held, err := f.heldVersions()
				if err != nil {
					return Comparison{}, err
				}
				if held.rv >= listed.rv || maps.Equal(held.byKey, listed.byKey) {
					return Comparison{At: held.rv, RV: listed.rv}, nil
				}
				f.reaches(f.ctx, held.rv+1, min(pause, time.Until(deadline)))
			}
		}
		return Comparison{}, ErrUnproven
	})
}

// versions are the resourceVersions of all the objects of a resource, at the revision rv.
type versions struct {
	rv    uint64
	byKey map[string]uint64
}

func (f *Feed) heldVersions() (versions, error) {
	snapshot, err := f.Mirror.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		return versions{}, err
	}
	held := versions{snapshot.RV, map[string]uint64{}}
	for _, o := range snapshot.List("", 0) {
		held.byKey[o.Key] = o.RV
	}
	return held, nil
}

// listVersions lists the upstream's, at the revision that the query asks for.
func (f *Feed) listVersions(query url.Values) (listed versions, _ error) {
	for listed.byKey = map[string]uint64{}; ; {
		query.Set("limit", strconv.Itoa(checkPageSize))
		ctx, cancel := context.WithTimeout(f.ctx, checkPageTimeout)
		page, err := f.pool.client.ListMetadata(ctx, f.selection.Path, f.selection.Format.Encoding, query)
		cancel()
		if err != nil {
			return listed, err
		}
		for i := range page.Items {
			item := &page.Items[i]
			if listed.byKey[wire.Key(item.Namespace, item.Name)], err = strconv.ParseUint(item.ResourceVersion, 10, 64); err != nil {
				return listed, err
			}
		}
		if page.Continue == "" {
			listed.rv, err = strconv.ParseUint(page.ResourceVersion, 10, 64)
			return listed, err
		}
		query = url.Values{"continue": {page.Continue}}
	}
}
