package get

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// An event is a change to print.
type event struct {
	change watch.EventType
	object object
}

// added returns an ADDED event for each object, which is how get hands objects to the printer.
func added(objects []object) []event {
	events := make([]event, len(objects))
	for i, o := range objects {
		events[i] = event{watch.Added, o}
	}
	return events
}

// printedObjects remembers the identity and version of each object of one query that has been
// printed. Each method records a change, and returns the events to print for it, if any.
type printedObjects map[types.NamespacedName]object

func keyOf(o object) types.NamespacedName {
	return types.NamespacedName{Namespace: o.GetNamespace(), Name: o.GetName()}
}

func (p printedObjects) set(o object) []event {
	key := keyOf(o)
	previous, printed := p[key]
	// The row is kept, for a deletion that is found only by the object's absence.
	p[key] = object{identityOf(o.Unstructured), o.columns, o.cells}
	switch {
	case !printed:
		return []event{{watch.Added, o}}
	case previous.GetUID() != o.GetUID():
		return []event{{watch.Deleted, previous}, {watch.Added, o}}
	case previous.GetResourceVersion() != o.GetResourceVersion() || o.GetResourceVersion() == "":
		return []event{{watch.Modified, o}}
	default:
		return nil
	}
}

func (p printedObjects) delete(o object) []event {
	key := keyOf(o)
	if _, printed := p[key]; !printed {
		return nil
	}
	delete(p, key)
	return []event{{watch.Deleted, o}}
}

// keepOnly is replace for a watch that will itself tell of the objects that exist.
func (p printedObjects) keepOnly(objects []object) []event {
	gone := maps.Clone(p)
	for _, o := range objects {
		delete(gone, keyOf(o))
	}
	var events []event
	for _, key := range slices.SortedFunc(maps.Keys(gone), func(a, b types.NamespacedName) int {
		return cmp.Compare(a.String(), b.String())
	}) {
		events = append(events, p.delete(gone[key])...)
	}
	return events
}

// replace takes all the objects that the query now selects. Any other has been deleted.
func (p printedObjects) replace(objects []object) (events []event) {
	for _, o := range objects {
		events = append(events, p.set(o)...)
	}
	return append(events, p.keepOnly(objects)...)
}

// identityOf returns a small copy of an object, with enough to name it and to report its deletion.
func identityOf(object *unstructured.Unstructured) *unstructured.Unstructured {
	identity := &unstructured.Unstructured{}
	identity.SetGroupVersionKind(object.GroupVersionKind())
	identity.SetNamespace(object.GetNamespace())
	identity.SetName(object.GetName())
	identity.SetUID(object.GetUID())
	identity.SetResourceVersion(object.GetResourceVersion())
	identity.SetCreationTimestamp(object.GetCreationTimestamp())
	return identity
}
