package feed

import (
	"context"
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

// Compare is a proof for a read that has got ErrUnproven and cannot be forwarded. It returns a
// revision, later than the writes that had finished when the read arrived, at which the upstream had
// the objects that the mirror has. That costs the upstream a list of their metadata. It proves a
// state and not a history, so the mirror's own RV stays where it is.
func (f *Feed) Compare(ctx context.Context, arrived time.Time) (uint64, error) {
	return f.comparisons.Do(ctx, arrived, func() (uint64, error) {
		deadline := time.Now().Add(proofTimeout)
		for pause := catchUpWait; time.Now().Before(deadline); pause *= 2 {
			listed, err := f.listVersions(url.Values{})
			if err != nil {
				return 0, upstream.Unavailable(err)
			}
			for range 2 {
				held, err := f.heldVersions()
				if err != nil {
					return 0, err
				}
				if held.rv >= listed.rv || maps.Equal(held.byKey, listed.byKey) {
					return listed.rv, nil
				}
				f.reaches(f.ctx, held.rv+1, min(pause, time.Until(deadline)))
			}
		}
		return 0, ErrUnproven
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
