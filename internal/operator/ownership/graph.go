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

// A Graph is the objects of some resources, indexed by their owners. It is safe for
// concurrent use. Each change returns the objects whose fate it may have altered.
type Graph struct {
	mu    sync.RWMutex // guards the fields below
	kinds map[schema.GroupKind]collection
	// dependents is by the UID in the reference, whatever else the reference says and
	// whether or not there is such an owner. No set is empty.
	dependents map[types.UID]sets.Set[Key]
	// leaving has the objects that are Orphaning or Waiting.
	leaving map[types.UID]*Object
	stuck   sets.Set[Key]
	// outdated has the objects whose next version is affected, whatever has changed in it.
	outdated sets.Set[Key]
}

type collection struct {
	resource *catalog.Resource
	objects  map[types.UID]*Object
}

// NewGraph returns a graph that tracks no resource.
func NewGraph() *Graph {
	return &Graph{
		kinds:      map[schema.GroupKind]collection{},
		dependents: map[types.UID]sets.Set[Key]{},
		leaving:    map[types.UID]*Object{},
		stuck:      sets.New[Key](),
		outdated:   sets.New[Key](),
	}
}

// Track admits the objects of a resource. No other resource of its kind may be tracked.
func (g *Graph) Track(resource *catalog.Resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.kinds[KindOf(resource)] = collection{resource, map[types.UID]*Object{}}
}

// Untrack drops the objects of a resource, and any that arrive late.
func (g *Graph) Untrack(resource *catalog.Resource) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, o := range g.objectsOf(resource) {
		affected = append(affected, g.remove(o)...)
	}
	delete(g.kinds, KindOf(resource))
	return affected
}

// Set adds or replaces an object. It also reports whether the object is new, or has another State.
func (g *Graph) Set(o *Object) (affected []Key, newState bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	objects := g.objectsOf(o.Resource)
	if objects == nil {
		return nil, false
	}
	old := objects[o.UID]
	objects[o.UID] = o
	if o.State() == Solid {
		delete(g.leaving, o.UID)
	} else {
		g.leaving[o.UID] = o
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
		affected = g.leavingOwners(old)
	}
	for _, ref := range o.Owners {
		if g.dependents[ref.UID] == nil {
			g.dependents[ref.UID] = sets.New[Key]()
		}
		g.dependents[ref.UID].Insert(o.Key)
	}
	if old != nil || len(o.Owners) > 0 || o.Terminating {
		affected = append(affected, o.Key)
	}
	if newState = old == nil || old.State() != o.State(); newState {
		affected = slices.AppendSeq(affected, maps.Keys(g.dependents[o.UID]))
	}
	return affected, newState
}

// Outdate says that the cluster has a later version than o. Whichever comes next is
// affected even if it looks the same, since a relist hides a change that was undone.
func (g *Graph) Outdate(o *Object) (affected []Key) {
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

// Remove drops an object.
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
	delete(g.leaving, o.UID)
	g.outdated.Delete(o.Key)
	g.unlink(o)
	affected = slices.AppendSeq(g.leavingOwners(o), maps.Keys(g.dependents[o.UID]))
	if g.stuck.Has(o.Key) {
		g.stuck.Delete(o.Key)
		affected = append(affected, o.Key)
	}
	return affected
}

// SetStuck says whether the last attempt to deal with an object failed. A Waiting owner
// does not wait for a stuck dependent unless that blocks it.
func (g *Graph) SetStuck(key Key, stuck bool) (affected []Key) {
	g.mu.Lock()
	defer g.mu.Unlock()
	o := g.get(key)
	switch {
	case o == nil || !stuck:
		g.stuck.Delete(key)
	case !g.stuck.Has(key):
		g.stuck.Insert(key)
		return g.leavingOwners(o)
	}
	return nil
}

func (g *Graph) unlink(o *Object) {
	for _, ref := range o.Owners {
		if len(g.dependents[ref.UID].Delete(o.Key)) == 0 {
			delete(g.dependents, ref.UID)
		}
	}
}

func (g *Graph) leavingOwners(o *Object) (owners []Key) {
	for _, ref := range o.Owners {
		if owner := g.leaving[ref.UID]; owner != nil {
			owners = append(owners, owner.Key)
		}
	}
	return owners
}

func (g *Graph) objectsOf(resource *catalog.Resource) map[types.UID]*Object {
	if c := g.kinds[KindOf(resource)]; c.resource == resource {
		return c.objects
	}
	return nil
}

func (g *Graph) get(key Key) *Object { return g.objectsOf(key.Resource)[key.UID] }

// Get returns an object, or nil.
func (g *Graph) Get(key Key) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.get(key)
}

// Find returns the object with the kind and UID of a reference, wherever it is, or nil.
func (g *Graph) Find(ref metav1.OwnerReference) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.find(ref)
}

func (g *Graph) find(ref metav1.OwnerReference) *Object {
	return g.kinds[OwnerKind(ref).GroupKind()].objects[ref.UID]
}

// Owner returns the object that one of o's references validly names, or nil.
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

// HasDependents reports whether anything refers to a UID.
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
