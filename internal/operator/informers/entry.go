package informers

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// A revision is a resourceVersion, or 0 for one that is not a number.
type revision uint64

func parseRevision(resourceVersion string) revision {
	n, err := strconv.ParseUint(resourceVersion, 10, 64)
	if err != nil {
		return 0
	}
	return revision(n)
}

func (r revision) String() string { return strconv.FormatUint(uint64(r), 10) }

// An entry is one state of an object. It never changes.
type entry struct {
	// object is the result of the transform, or nil if the transform failed.
	object Object
	// metadata has the object's identity, labels and ownership as the server sent them. It is the
	// same value as object, unless the transform changed one of those.
	metadata Object
	revision revision
}

// newEntry makes an entry of a decoded object, which the caller must not use afterwards. transform
// may be nil. If the transform fails, newEntry returns both the error and an entry that has only
// metadata, since the garbage collector must still learn of the change.
func newEntry(value any, form Form, transform cache.TransformFunc) (*entry, error) {
	object, err := asObject(value)
	if err != nil {
		return nil, err
	}
	e := &entry{object: object, metadata: object, revision: parseRevision(object.GetResourceVersion())}
	switch {
	case form == Ownership:
		e.object = newOwnership(object)
		e.metadata = e.object
	case transform != nil:
		before := essentialsOf(object, maps.Clone(object.GetLabels()))
		if value, err = transform(object); err == nil {
			e.object, err = asObject(value)
		}
		if err != nil {
			return &entry{metadata: before, revision: e.revision}, fmt.Errorf("transforming %s: %w", cache.MetaObjectToName(before), err)
		}
		if e.metadata = e.object; !reflect.DeepEqual(before, essentialsOf(e.object, e.object.GetLabels())) {
			e.metadata = before
		}
	}
	return e, nil
}

// essentialsOf copies the metadata that filtering in memory and garbage collection depend on.
func essentialsOf(object Object, labels map[string]string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Namespace:         object.GetNamespace(),
		Name:              object.GetName(),
		UID:               object.GetUID(),
		ResourceVersion:   object.GetResourceVersion(),
		DeletionTimestamp: object.GetDeletionTimestamp(),
		OwnerReferences:   slices.Clone(object.GetOwnerReferences()),
		Finalizers:        slices.Clone(object.GetFinalizers()),
		Labels:            labels,
	}}
}

func (e *entry) key() types.NamespacedName { return keyOf(e.metadata) }

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
