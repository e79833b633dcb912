package collector

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

var (
	namespaces = schema.GroupResource{Resource: "namespaces"}
	pods       = schema.GroupResource{Resource: "pods"}
)

// isEvents reports whether r is one of the two resources for Events. Kubernetes' collector does not
// watch them either.
func isEvents(r *catalog.Resource) bool {
	return r.Resource == "events" && (r.Group == "" || r.Group == "events.k8s.io")
}

// preferred returns one resource for each kind: the most stable version that supports the verbs.
func preferred(served []*catalog.Resource, verbs ...string) []*catalog.Resource {
	best := map[schema.GroupKind]*catalog.Resource{}
	for _, r := range served {
		rival := best[ownership.KindOf(r)]
		if r.Supports(verbs...) && (rival == nil ||
			cmp.Or(version.CompareKubeAwareVersionStrings(r.Version, rival.Version), cmp.Compare(rival.Resource, r.Resource)) > 0) {
			best[ownership.KindOf(r)] = r
		}
	}
	return slices.Collect(maps.Values(best))
}

// A kindIndex maps the apiVersion and kind in an owner reference to the resource from which to read
// that owner. It is never modified.
type kindIndex map[schema.GroupVersionKind]*catalog.Resource

// newKindIndex indexes each kind in lower case too, since Kubernetes accepts that in a reference. A
// kind that two resources serve maps to nil, because a 404 from the wrong one would make an
// existing owner seem gone.
func newKindIndex(served []*catalog.Resource) kindIndex {
	index := kindIndex{}
	for _, r := range served {
		if !r.Supports("get") {
			continue
		}
		for _, kind := range []string{r.Kind, strings.ToLower(r.Kind)} {
			gvk := r.GroupVersion().WithKind(kind)
			if rival, taken := index[gvk]; taken && rival != r {
				index[gvk] = nil
			} else {
				index[gvk] = r
			}
		}
	}
	return index
}
