// Package ownership holds who owns whom in a cluster, and Kubernetes' rules for what
// follows when an owner is deleted. It does no I/O.
//
// A Graph is filled from informers, so it may be behind or incomplete. It is evidence
// enough to keep an object, and never to delete one: whoever calls Decide must have
// read the Absent and Waiting states from the cluster itself.
package ownership

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// An Object is what garbage collection needs to know of one. It never changes, and
// its slices may be shared with an informer.
type Object struct {
	Key
	Namespace, Name string
	ResourceVersion string
	Owners          []metav1.OwnerReference
	Finalizers      []string
	Terminating     bool
}

// A Key identifies an object. A UID alone does not: two resources may show the same one.
type Key struct {
	Resource *catalog.Resource
	UID      types.UID
}

// NewObject describes an object of a resource.
func NewObject(resource *catalog.Resource, o metav1.Object) *Object {
	return &Object{
		Key:             Key{resource, o.GetUID()},
		Namespace:       o.GetNamespace(),
		Name:            o.GetName(),
		ResourceVersion: o.GetResourceVersion(),
		Owners:          o.GetOwnerReferences(),
		Finalizers:      o.GetFinalizers(),
		Terminating:     o.GetDeletionTimestamp() != nil,
	}
}

// A State is what an owner means to its dependents.
type State int

const (
	// Unknown is an owner that has yet to be read. Its dependents stay as they are.
	Unknown State = iota
	// Unresolvable is an owner that there is no way to read. Its dependents stay.
	Unresolvable
	// Solid is an owner that exists, even if some other finalizer is all that keeps it.
	Solid
	// Orphaning is an owner that goes once nothing refers to it.
	Orphaning
	// Waiting is an owner in foreground deletion, which goes after its dependents.
	Waiting
	// Absent is an owner that does not exist where the reference says.
	Absent
)

// State returns Solid, Orphaning or Waiting.
func (o *Object) State() State {
	switch {
	case o.Terminating && slices.Contains(o.Finalizers, metav1.FinalizerOrphanDependents):
		return Orphaning
	case o.Terminating && slices.Contains(o.Finalizers, metav1.FinalizerDeleteDependents):
		return Waiting
	default:
		return Solid
	}
}

// Finalizer returns the finalizer that keeps an Orphaning or Waiting object.
func (o *Object) Finalizer() string {
	if o.State() == Orphaning {
		return metav1.FinalizerOrphanDependents
	}
	return metav1.FinalizerDeleteDependents
}

// SameOwnership reports whether the rules cannot tell two versions of an object apart.
func (o *Object) SameOwnership(other *Object) bool {
	return o.UID == other.UID && o.Terminating == other.Terminating && slices.Equal(o.Finalizers, other.Finalizers) &&
		slices.EqualFunc(o.Owners, other.Owners, func(a, b metav1.OwnerReference) bool { return reflect.DeepEqual(a, b) })
}

// Blocks reports whether o holds up the foreground deletion of that owner.
func (o *Object) Blocks(owner types.UID) bool {
	return slices.ContainsFunc(o.Owners, func(ref metav1.OwnerReference) bool { return ref.UID == owner && isBlocking(ref) })
}

// String returns the name that kubectl prints, such as deployment.apps/web.
func (o *Object) String() string { return qualifiedName(KindOf(o.Resource), o.Name) }

// Compare orders objects by namespace, kind and name.
func Compare(a, b *Object) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource.Kind, b.Resource.Kind),
		cmp.Compare(a.Resource.Group, b.Resource.Group), cmp.Compare(a.Name, b.Name))
}

// KindOf returns the group and kind of a resource's objects.
func KindOf(resource *catalog.Resource) schema.GroupKind {
	return schema.GroupKind{Group: resource.Group, Kind: resource.Kind}
}

// OwnerKind returns the kind that a reference names.
func OwnerKind(ref metav1.OwnerReference) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind)
}

// OwnerName returns the name of an owner as Object.String would.
func OwnerName(ref metav1.OwnerReference) string {
	return qualifiedName(OwnerKind(ref).GroupKind(), ref.Name)
}

func qualifiedName(kind schema.GroupKind, name string) string {
	return strings.ToLower(kind.String()) + "/" + name
}

func isBlocking(ref metav1.OwnerReference) bool {
	return ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}
