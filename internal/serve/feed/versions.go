package feed

import (
	"context"
	"maps"
	"net/url"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// versionsPageSize bounds the memory that a list of versions takes on its way.
const versionsPageSize = 5000

// listedVersions are the upstream's resourceVersions of all the objects in a scope, at the revision rv.
type listedVersions struct {
	rv    uint64
	byKey wire.Versions
}

func atRevision(rv uint64, match metav1.ResourceVersionMatch) url.Values {
	return url.Values{"resourceVersion": {strconv.FormatUint(rv, 10)}, "resourceVersionMatch": {string(match)}}
}

// listVersions lists a scope at the revision that the parameters in at ask for. Each page has
// the timeout, and is noted in progress.
func (f *Feed) listVersions(s scope, at url.Values, timeout time.Duration, progress *upstream.Progress) (listed listedVersions, _ error) {
	for listed.byKey = (wire.Versions{}); ; {
		query := s.query()
		maps.Copy(query, at)
		query.Set("limit", strconv.Itoa(versionsPageSize))

		ctx, cancel := context.WithTimeout(f.ctx, timeout)
		ended := progress.Sent()
		page, err := f.pool.client.ListVersions(ctx, f.Resource.Path(s.namespace), f.selection.Format.Encoding, query, listed.byKey)
		ended(err)
		cancel()
		if err != nil {
			return listed, err
		}
		if page.Continue == "" {
			listed.rv, err = strconv.ParseUint(page.ResourceVersion, 10, 64)
			return listed, err
		}
		at = url.Values{"continue": {page.Continue}}
	}
}

// held returns the mirror's objects in a scope at a revision, and that revision if it was mirror.Latest.
func (f *Feed) held(s scope, at uint64) (objects []*wire.Object, rv uint64, _ error) {
	selection, err := s.selector(f.selection.Schema)
	if err != nil {
		return nil, 0, err
	}
	snapshot, err := f.Mirror.Snapshot(selection, at)
	if err != nil {
		return nil, 0, err
	}
	return snapshot.List("", 0), snapshot.RV, nil
}
