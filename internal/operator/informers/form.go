package informers

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// An Object is a decoded Kubernetes object.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Form is the Go representation in which a user wants its objects.
type Form int

const (
	// Typed objects have the scheme's Go type.
	Typed Form = iota
	// Unstructured objects are *unstructured.Unstructured.
	Unstructured
	// Metadata objects are *metav1.PartialObjectMetadata.
	Metadata
	// Ownership is for the garbage collector. Its objects may be of any Go type. Their namespace,
	// name, UID, resourceVersion, owner references, finalizers and deletion timestamp are as the
	// server sent them, whatever a transform does. The rest may be missing.
	Ownership
)

// FormOf returns the form of an object or a list.
func FormOf(object runtime.Object) Form {
	switch object.(type) {
	case runtime.Unstructured:
		return Unstructured
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return Metadata
	default:
		return Typed
	}
}

// Serves reports whether objects in form f can be given to a user who wants another form. Whole
// objects serve Metadata and Ownership, and Metadata serves Ownership.
func (f Form) Serves(other Form) bool { return f == other || f < other && other >= Metadata }

func (f Form) String() string {
	return [...]string{Typed: "typed", Unstructured: "unstructured", Metadata: "metadata", Ownership: "ownership"}[f]
}

// newObject returns an empty object of the type in which the server's answers are decoded.
func (f Form) newObject(scheme *runtime.Scheme, gvk schema.GroupVersionKind) (Object, error) {
	var object Object
	switch f {
	case Typed:
		typed, err := scheme.New(gvk)
		if err != nil {
			return nil, err
		}
		return asObject(typed)
	case Unstructured:
		object = &unstructured.Unstructured{}
	default:
		object = &metav1.PartialObjectMetadata{}
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object, nil
}

func asObject(value any) (Object, error) {
	object, ok := value.(Object)
	if !ok {
		return nil, fmt.Errorf("%T is not a Kubernetes object", value)
	}
	return object, nil
}

// canConvert reports whether an entry can be given out in this form. One whose transform failed is
// good only for Ownership.
func (f Form) canConvert(e *entry) bool { return e != nil && (e.object != nil || f == Ownership) }

// convert returns an entry's object in this form, copying as little as it can.
func (f Form) convert(e *entry, gvk schema.GroupVersionKind) Object {
	switch {
	case f == Ownership:
		return e.metadata
	case f == Metadata && FormOf(e.object) != Metadata:
		return metadataOf(e.object, gvk)
	default:
		return e.object
	}
}

// metadataOf returns an object's metadata. For a typed object, the result shares its maps and
// slices.
func metadataOf(object Object, gvk schema.GroupVersionKind) *metav1.PartialObjectMetadata {
	metadata := meta.AsPartialObjectMetadata(object)
	metadata.SetGroupVersionKind(gvk)
	return metadata
}

// copyOf returns a deep copy of object in this form, or nil if it cannot be converted exactly.
func (f Form) copyOf(object Object, scheme *runtime.Scheme, gvk schema.GroupVersionKind) Object {
	content, isUnstructured := object.(runtime.Unstructured)
	switch {
	case f >= Metadata:
		return metadataOf(object, gvk).DeepCopy()
	case f == Typed && isUnstructured:
		typed, err := f.newObject(scheme, gvk)
		if err != nil || runtime.DefaultUnstructuredConverter.FromUnstructured(runtime.DeepCopyJSON(content.UnstructuredContent()), typed) != nil {
			return nil
		}
		return typed
	case f == FormOf(object):
		copied, _ := object.DeepCopyObject().(Object)
		return copied
	default:
		return nil
	}
}
