package collector

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// drainTimeout is how long a monitor may outlive its CustomResourceDefinition. kube-apiserver ends
// the watch sooner than that.
const drainTimeout = 10 * time.Second

// lostDefinition reports whether r's CustomResourceDefinition has been deleted, as opposed to
// changed. wanted is the resources that are to be monitored now.
func (ob *observer) lostDefinition(r *catalog.Resource, wanted []*catalog.Resource) bool {
	return r.Origin == catalog.Custom &&
		!slices.ContainsFunc(wanted, func(w *catalog.Resource) bool { return w.GroupResource() == r.GroupResource() }) &&
		!slices.ContainsFunc(ob.pool.Catalog().Gaps(), func(gap catalog.Gap) bool { return gap.GroupResource == r.GroupResource() })
}

// drain stops the monitor of a deleted CustomResourceDefinition, but only once it has reported the
// end of each of its objects. The definition's deletion comes over another watch and can overtake
// those events, which are the only evidence that the objects are gone. The caller holds syncMu.
func (ob *observer) drain(m *monitor) {
	ob.draining.Store(m, nil)
	done := ob.listener.reserve()
	ob.drains.Go(func() {
		for deadline := time.Now().Add(drainTimeout); time.Now().Before(deadline); {
			if await(context.Background(), ob.stopped, time.After(loadPollInterval)) != nil || m.objects.Load() == 0 {
				break
			}
		}
		m.selection.Stop()
		ob.draining.Delete(m)
		ob.listener.resourcesChanged()
		done()
	})
}

// isDraining reports whether more deletions of a kind that is no longer served may be reported.
func (ob *observer) isDraining(kind schema.GroupKind) bool {
	for m := range ob.draining.Range {
		if ownership.KindOf(m.(*monitor).resource) == kind {
			return true
		}
	}
	return false
}
