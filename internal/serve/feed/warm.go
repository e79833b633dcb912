package feed

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A WarmResource is a mirror to fill before anybody asks for it.
type WarmResource struct {
	schema.GroupVersionResource
	Encoding wire.Encoding
}

// ParseWarm resolves a name such as "pods", "deployments.apps" or "pods/json".
// With no encoding it takes the one that client-go reads the resource in.
func ParseWarm(resources *catalog.Catalog, name string) (WarmResource, error) {
	resource, encoding, _ := strings.Cut(strings.TrimSpace(name), "/")
	r := resources.Find(resource)
	switch {
	case r == nil:
		return WarmResource{}, fmt.Errorf("the cluster serves no resource %q; give the plural and group, as in pods or deployments.apps", resource)
	case !Mirrorable(r):
		return WarmResource{}, fmt.Errorf("%s is always forwarded, so it has no mirror", resource)
	case encoding == "json", encoding == "" && r.Origin == catalog.Custom:
		return WarmResource{r.GroupVersionResource, wire.JSON}, nil
	case encoding == "protobuf", encoding == "":
		return WarmResource{r.GroupVersionResource, wire.Protobuf}, nil
	default:
		return WarmResource{}, fmt.Errorf("%q has the encoding %q; use json or protobuf", name, encoding)
	}
}

// isWarm reports whether the mirrors of a resource, in any encoding, are kept
// while nobody reads them.
func (p *Pool) isWarm(r *catalog.Resource) bool {
	return slices.ContainsFunc(p.options.Warm, func(w WarmResource) bool { return w.GroupVersionResource == r.GroupVersionResource })
}

// Warmed reports whether every warm mirror has been filled or found not to fit.
// It stays true from then on: a refill happens on all replicas at once, and must
// not make them all unready.
func (p *Pool) Warmed() bool { return p.warmed.Load() }

func (p *Pool) keepWarm() {
	warmed := true
	for _, w := range p.options.Warm {
		r := p.catalog.Lookup(w.GroupVersionResource)
		if r == nil || !Mirrorable(r) {
			warmed = false
		} else if f := p.use(feedKey{resource: r, encoding: w.Encoding}); !f.isFilled() && !f.isTooLarge() {
			warmed = false
		}
	}
	if warmed {
		p.warmed.Store(true)
	}
}
