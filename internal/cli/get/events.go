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
	object *unstructured.Unstructured
}

// added returns an ADDED event for each object, which is how get hands objects to the printer.
func added(objects []*unstructured.Unstructured) []event {
	events := make([]event, len(objects))
	for i, object := range objects {
		events[i] = event{watch.Added, object}
	}
	return events
}

// printedObjects remembers the identity and version of each object of one query that has been
// printed. Each method records a change, and returns the events to print for it, if any.
type printedObjects map[types.NamespacedName]*unstructured.Unstructured

func keyOf(object *unstructured.Unstructured) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (p printedObjects) set(object *unstructured.Unstructured) []event {
	key := keyOf(object)
	previous := p[key]
	p[key] = identityOf(object)
	switch {
	case previous == nil:
		return []event{{watch.Added, object}}
	case previous.GetUID() != object.GetUID():
		return []event{{watch.Deleted, previous}, {watch.Added, object}}
	case previous.GetResourceVersion() != object.GetResourceVersion() || object.GetResourceVersion() == "":
		return []event{{watch.Modified, object}}
	default:
		return nil
	}
}

func (p printedObjects) delete(object *unstructured.Unstructured) []event {
	key := keyOf(object)
	if p[key] == nil {
		return nil
	}
	delete(p, key)
	return []event{{watch.Deleted, object}}
}

// replace takes all the objects that the query now selects. Any other has been deleted.
func (p printedObjects) replace(objects []*unstructured.Unstructured) []event {
	gone := maps.Clone(p)
	var events []event
	for _, object := range objects {
		delete(gone, keyOf(object))
		events = append(events, p.set(object)...)
	}
	for _, key := range slices.SortedFunc(maps.Keys(gone), func(a, b types.NamespacedName) int {
		return cmp.Compare(a.String(), b.String())
	}) {
		events = append(events, p.delete(gone[key])...)
	}
	return events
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
