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

func added(objects []*unstructured.Unstructured) []event {
	events := make([]event, len(objects))
	for i, object := range objects {
		events[i] = event{watch.Added, object}
	}
	return events
}

// A ledger holds the identity and version of each object of one subject that the user
// has been shown. Its methods return the events that bring the user up to date.
type ledger map[types.NamespacedName]*unstructured.Unstructured

func keyOf(object *unstructured.Unstructured) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func (l ledger) set(object *unstructured.Unstructured) []event {
	key := keyOf(object)
	previous := l[key]
	l[key] = identityOf(object)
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

func (l ledger) delete(object *unstructured.Unstructured) []event {
	key := keyOf(object)
	if l[key] == nil {
		return nil
	}
	delete(l, key)
	return []event{{watch.Deleted, object}}
}

// replace takes the whole of the subject's state.
func (l ledger) replace(objects []*unstructured.Unstructured) []event {
	gone := maps.Clone(l)
	var events []event
	for _, object := range objects {
		delete(gone, keyOf(object))
		events = append(events, l.set(object)...)
	}
	for _, key := range slices.SortedFunc(maps.Keys(gone), func(a, b types.NamespacedName) int {
		return cmp.Compare(a.String(), b.String())
	}) {
		events = append(events, l.delete(gone[key])...)
	}
	return events
}

// identityOf keeps enough of an object to report its deletion.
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
