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

// An Object is the part of a Kubernetes object's metadata that garbage collection depends on. It
// must not be modified, because its slices may be shared with an informer's cache.
type Object struct {
	Key
	Namespace, Name string
	ResourceVersion string
	Owners          []metav1.OwnerReference
	Finalizers      []string
	Terminating     bool
}

// A Key identifies an object. A UID alone is not enough, because an API server may serve the same
// object, with the same UID, under two resources.
type Key struct {
	Resource *catalog.Resource
	UID      types.UID
}

// NewObject returns the Object for o, which belongs to resource. It shares o's slices.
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

// A State is the condition of an owner, as far as it matters to the owner's dependents.
type State int

const (
	// Unknown is an owner that has not been read yet, or whose read failed. Its dependents stay as
	// they are.
	Unknown State = iota
	// Unresolvable is an owner that there is no way to read, for example because its kind is not
	// served. Its dependents are not deleted.
	Unresolvable
	// Present is an owner that exists and is in neither orphan nor foreground deletion. It may be
	// terminating, and kept only by somebody else's finalizer.
	Present
	// Orphaning is an owner in orphan deletion: it is terminating and has the orphan finalizer. It
	// goes once the references to it have been removed.
	Orphaning
	// DeletingDependents is an owner in foreground deletion: it is terminating and has the
	// foregroundDeletion finalizer. It goes after the dependents that block it.
	DeletingDependents
	// Absent is an owner that does not exist where the reference says: there is no object of that
	// name, or it has another UID.
	Absent
)

// State returns o's state as an owner: Present, Orphaning or DeletingDependents.
func (o *Object) State() State {
	switch {
	case o.Terminating && slices.Contains(o.Finalizers, metav1.FinalizerOrphanDependents):
		return Orphaning
	case o.Terminating && slices.Contains(o.Finalizers, metav1.FinalizerDeleteDependents):
		return DeletingDependents
	default:
		return Present
	}
}

// Finalizer returns the finalizer that the collector has to remove from o. It has a meaning only if
// o is Orphaning or DeletingDependents.
func (o *Object) Finalizer() string {
	if o.State() == Orphaning {
		return metav1.FinalizerOrphanDependents
	}
	return metav1.FinalizerDeleteDependents
}

// SameOwnership reports whether two versions of an object agree in all that the rules look at: the
// UID, the owner references, the finalizers and whether it is terminating.
func (o *Object) SameOwnership(other *Object) bool {
	return o.UID == other.UID && o.Terminating == other.Terminating && slices.Equal(o.Finalizers, other.Finalizers) &&
		slices.EqualFunc(o.Owners, other.Owners, func(a, b metav1.OwnerReference) bool { return reflect.DeepEqual(a, b) })
}

// Blocks reports whether o refers to the owner with blockOwnerDeletion set, and so holds up that
// owner's foreground deletion.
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

// OwnerName returns the name of the owner that a reference names, in the form of Object.String.
func OwnerName(ref metav1.OwnerReference) string {
	return qualifiedName(OwnerKind(ref).GroupKind(), ref.Name)
}

func qualifiedName(kind schema.GroupKind, name string) string {
	return strings.ToLower(kind.String()) + "/" + name
}

func isBlocking(ref metav1.OwnerReference) bool {
	return ref.BlockOwnerDeletion != nil && *ref.BlockOwnerDeletion
}
