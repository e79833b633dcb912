package feed

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// checkRelease is called when a watch has opened, which may be on another server than the
// last. Another release of kube-apiserver can give the same stored objects other defaults,
// with no event, so the feed then stops.
func (f *Feed) checkRelease() {
	if f.Resource.Origin != catalog.BuiltIn || f.uidsOnly {
		return
	}
	ctx, cancel := context.WithTimeout(f.ctx, upstream.RequestTimeout)
	defer cancel()
	info, _, err := f.pool.client.Version(ctx)
	if err != nil {
		return
	}
	release, err := version.ParseGeneric(info.GitVersion)
	if err != nil {
		return
	}
	if earlier := f.minorRelease.Swap(uint64(release.Minor())); earlier != 0 && earlier != uint64(release.Minor()) {
		f.restart("the upstream is now another release of Kubernetes")
	}
}

// UpstreamAccepts reports whether the upstream is known to accept a field selector that is
// valid for the resource's schema. An older release has fewer field labels.
func (f *Feed) UpstreamAccepts(selector fields.Selector) bool {
	return f.Resource.Schema.AcceptedBy(uint(f.minorRelease.Load()), selector)
}
