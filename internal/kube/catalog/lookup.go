package catalog

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// Lookup returns a served resource, or nil. It returns the same pointer for as
// long as the resource is served in the same way.
func (c *Catalog) Lookup(gvr schema.GroupVersionResource) *Resource {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.lookup(gvr)
}

func (c *Catalog) lookup(gvr schema.GroupVersionResource) *Resource {
	discovered := c.discovered[gvr]
	if discovered != nil && discovered.Origin == BuiltIn {
		return discovered
	}
	// If an APIService sends this group and version to another server, a definition of the same
	// group and version is not served.
	if origin, ok := c.services[serviceName(gvr.GroupVersion())]; !ok || origin == Custom {
		for _, r := range c.custom[gvr.GroupResource().String()] {
			if r.GroupVersionResource == gvr {
				return r
			}
		}
	}
	return discovered
}

// Find returns the resource that a person names as "pods", "deployments.apps" or
// "deployments.v1.apps", or nil. With no version it takes the most stable one.
func (c *Catalog) Find(name string) *Resource {
	name = strings.ToLower(name)
	c.mu.RLock()
	defer c.mu.RUnlock()

	candidates := slices.DeleteFunc(c.served(), func(r *Resource) bool {
		return r.String() != name && r.GroupResource().String() != name
	})
	if len(candidates) == 0 {
		return nil
	}
	return slices.MaxFunc(candidates, func(a, b *Resource) int {
		return version.CompareKubeAwareVersionStrings(a.Version, b.Version)
	})
}

// FindKind returns the served resource whose objects are of this kind, or nil.
func (c *Catalog) FindKind(gvk schema.GroupVersionKind) *Resource {
	c.mu.RLock()
	defer c.mu.RUnlock()
	serves := func(r *Resource) bool {
		return r.GroupVersion().WithKind(r.Kind) == gvk && c.lookup(r.GroupVersionResource) == r
	}
	for _, resources := range c.custom {
		for _, r := range resources {
			if serves(r) {
				return r
			}
		}
	}
	for _, r := range c.discovered {
		if serves(r) {
			return r
		}
	}
	return nil
}

// Served returns every version of every served resource, in no order.
func (c *Catalog) Served() []*Resource {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.served()
}

func (c *Catalog) served() []*Resource {
	resources := slices.Collect(maps.Values(c.discovered))
	for _, versions := range c.custom {
		resources = append(resources, versions...)
	}
	return slices.DeleteFunc(resources, func(r *Resource) bool { return c.lookup(r.GroupVersionResource) != r })
}
