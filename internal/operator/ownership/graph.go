package ownership

import (
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// A Graph holds the objects of the tracked resources, with an index from each owner to its
// dependents. It is safe for concurrent use.
//
// The methods that change it return the affected objects: those that may need a write because of
// the change, and that the caller should therefore look at again. A key may be listed twice.
type Graph struct {
	mu    sync.RWMutex // guards the fields below
	kinds map[schema.GroupKind]collection
	// dependents maps the UID in an owner reference to the objects that have such a reference. The
	// reference's kind and name play no part, and the owner need not exist. Invariant: no set is
	// empty.
	dependents map[types.UID]sets.Set[Key]
	// finalizing has the objects that are Orphaning or DeletingDependents. These are the only
	// owners that have to be looked at when one of their dependents changes.
	finalizing map[types.UID]*Object
	// stuck has the objects that the collector has tried and failed to deal with. See SetStuck.
	stuck sets.Set[Key]
	// outdated has the objects whose next version counts as affected even if its ownership is the
	// same. See MarkOutdated.
	outdated sets.Set[Key]
}

// A collection is the objects of one tracked resource.
type collection struct {
	resource *catalog.Resource
	objects  map[types.UID]*Object
}

// NewGraph returns a graph that tracks no resource.
func NewGraph() *Graph {
	return &Graph{
		kinds:      map[schema.GroupKind]collection{},
		dependents: map[types.UID]sets.Set[Key]{},
		finalizing: map[types.UID]*Object{},
		stuck:      sets.New[Key](),
		outdated:   sets.New[Key](),
	}
}

// Track makes the graph accept the objects of a resource. Only one resource of a kind can be
// tracked at a time, so Untrack the old one first.
func (g *Graph) Track(resource *catalog.Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.kinds[KindOf(resource)] = collection{resource, map[types.UID]*Object{}}
}

// Untrack removes the objects of a resource. Set ignores that resource from then on, since an
// informer that is being stopped may still deliver events.
func (g *Graph) Untrack(resource *catalog.Resource) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, o := range g.objectsOf(resource) {
		affected = append(affected, g.remove(o)...)
	}
	delete(g.kinds, KindOf(resource))
	return affected
}

// Set adds an object, or replaces its previous version. newState is true if the object is new to
// the graph, or if its State has changed.
func (g *Graph) Set(o *Object) (affected []Key, newState bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	objects := g.objectsOf(o.Resource)
	if objects == nil {
		return nil, false
	}
	old := objects[o.UID]
	objects[o.UID] = o
	if o.State() == Present {
		delete(g.finalizing, o.UID)
	} else {
		g.finalizing[o.UID] = o
	}
	outdated := g.outdated.Has(o.Key)
	g.outdated.Delete(o.Key)
	if old != nil && old.SameOwnership(o) {
		if outdated {
			return []Key{o.Key}, false
		}
		return nil, false
	}

	if old != nil {
		g.unlink(old)
		affected = g.finalizingOwners(old)
	}
	for _, ref := range o.Owners {
		if g.dependents[ref.UID] == nil {
			g.dependents[ref.UID] = sets.New[Key]()
		}
		g.dependents[ref.UID].Insert(o.Key)
	}
	// A new object that has no owner and is not terminating needs no work. Most objects are like
	// that, so leaving them out keeps the first list cheap.
	if old != nil || len(o.Owners) > 0 || o.Terminating {
		affected = append(affected, o.Key)
	}
	if newState = old == nil || old.State() != o.State(); newState {
		affected = slices.AppendSeq(affected, maps.Keys(g.dependents[o.UID]))
	}
	return affected, newState
}

// MarkOutdated records that the cluster has a later version than o, as it does after a write to o.
// The object is then affected once more, even if that version has the same ownership as o: somebody
// may have undone the write, and an informer that lists again shows neither change.
//
// If the graph already has a later version, the object is affected at once. Otherwise it is
// affected by the next Set.
func (g *Graph) MarkOutdated(o *Object) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch current := g.get(o.Key); {
	case current == o:
		g.outdated.Insert(o.Key)
	case current != nil:
		return []Key{o.Key}
	}
	return nil
}

// Remove takes an object out of the graph. The references to it stay in the index.
func (g *Graph) Remove(key Key) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if o := g.get(key); o != nil {
		return g.remove(o)
	}
	return nil
}

func (g *Graph) remove(o *Object) (affected []Key) {
	delete(g.objectsOf(o.Resource), o.UID)
	delete(g.finalizing, o.UID)
	g.outdated.Delete(o.Key)
	g.unlink(o)
	affected = slices.AppendSeq(g.finalizingOwners(o), maps.Keys(g.dependents[o.UID]))
	// The caller has a failure on record for a stuck object, and has to learn that it can drop it.
	if g.stuck.Has(o.Key) {
		g.stuck.Delete(o.Key)
		affected = append(affected, o.Key)
	}
	return affected
}

// SetStuck records whether the last attempt to deal with an object failed. An owner in foreground
// deletion does not wait for a stuck dependent, unless that dependent blocks it.
func (g *Graph) SetStuck(key Key, stuck bool) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	o := g.get(key)
	switch {
	case o == nil || !stuck:
		g.stuck.Delete(key)
	case !g.stuck.Has(key):
		g.stuck.Insert(key)
		return g.finalizingOwners(o)
	}
	return nil
}

// unlink removes o's owner references from the index of dependents.
func (g *Graph) unlink(o *Object) {
	for _, ref := range o.Owners {
		if len(g.dependents[ref.UID].Delete(o.Key)) == 0 {
			delete(g.dependents, ref.UID)
		}
	}
}

// finalizingOwners returns those of o's owners that are in orphan or foreground deletion, and so
// may be waiting for o.
func (g *Graph) finalizingOwners(o *Object) (owners []Key) {
	for _, ref := range o.Owners {
		if owner := g.finalizing[ref.UID]; owner != nil {
			owners = append(owners, owner.Key)
		}
	}
	return owners
}

// objectsOf returns the objects of a resource, or nil if it is not tracked.
func (g *Graph) objectsOf(resource *catalog.Resource) map[types.UID]*Object {
	if c := g.kinds[KindOf(resource)]; c.resource == resource {
		return c.objects
	}
	return nil
}

func (g *Graph) get(key Key) *Object { return g.objectsOf(key.Resource)[key.UID] }

// Get returns the latest version of an object, or nil if the graph does not have it.
func (g *Graph) Get(key Key) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.get(key)
}

// Find returns the object with the kind and UID in a reference, or nil. Unlike Owner it ignores the
// name and the namespace, so it also finds the target of an invalid reference.
func (g *Graph) Find(ref metav1.OwnerReference) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.find(ref)
}

func (g *Graph) find(ref metav1.OwnerReference) *Object {
	return g.kinds[OwnerKind(ref).GroupKind()].objects[ref.UID]
}

// Owner returns the owner that ref, one of o's references, names. It returns nil unless the kind,
// the UID and the name all match, and the owner is cluster-scoped or in o's namespace.
func (g *Graph) Owner(o *Object, ref metav1.OwnerReference) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.owner(o, ref)
}

func (g *Graph) owner(o *Object, ref metav1.OwnerReference) *Object {
	if owner := g.find(ref); owner != nil && owner.Name == ref.Name && (owner.Namespace == "" || owner.Namespace == o.Namespace) {
		return owner
	}
	return nil
}

// HasDependents reports whether any object has an owner reference with this UID.
func (g *Graph) HasDependents(owner types.UID) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.dependents[owner] != nil
}

// Objects returns every object, in the order of Compare.
func (g *Graph) Objects() (objects []*Object) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, c := range g.kinds {
		objects = slices.AppendSeq(objects, maps.Values(c.objects))
	}
	slices.SortFunc(objects, Compare)
	return objects
}

// Len returns the number of objects.
func (g *Graph) Len() (n int) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for _, c := range g.kinds {
		n += len(c.objects)
	}
	return n
}
