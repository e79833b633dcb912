package cache

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
)

// An InformerStatus describes one list and watch on the server, or one that waits for its kind to be
// served. Err is then a *meta.NoKindMatchError.
type InformerStatus struct {
	Kind schema.GroupVersionKind
	// Form is "typed", "unstructured", "metadata", or the garbage collector's "ownership".
	Form string
	// Filter is what the server is asked for, in words.
	Filter  string
	Objects int
	// Users names the scopes that it serves, sorted. "manager" is the manager's own cache.
	Users  []string
	Synced bool
	// Err says why the informer is not being kept current, or is nil.
	Err error
}

// Informers describes all the informers behind a manager's or a scope's cache, ordered by
// kind. It returns nil for a cache that was not made by [New].
func Informers(cache crcache.Cache) []InformerStatus {
	if sc := unwrap(cache); sc != nil {
		return sc.status()
	}
	return nil
}

func (c *core) status() []InformerStatus {
	var all []InformerStatus
	for _, s := range c.pool.Status() {
		all = append(all, InformerStatus{s.Kind, s.Form.String(), s.Filter, s.Objects, s.Users, s.Synced, s.Err})
	}
	return all
}
