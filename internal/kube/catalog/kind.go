package catalog

import "k8s.io/apimachinery/pkg/runtime/schema"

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
