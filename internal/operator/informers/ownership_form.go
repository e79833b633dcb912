package informers

import (
	"slices"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// An ownership is what an informer of the Ownership form keeps of an object. The garbage collector
// holds one for every object in a cluster, so size matters: this is half the size of an ObjectMeta.
type ownership struct {
	Object // always noMetadata, whose getters answer for the fields that are not kept

	namespace, name, resourceVersion string
	uid                              types.UID
	owners                           []metav1.OwnerReference
	finalizers                       []string
	deletionTimestamp                *metav1.Time
}

var noMetadata = &metav1.PartialObjectMetadata{}

// newOwnership interns the namespace and the owner references, so that objects with the same owner
// share those strings.
func newOwnership(object Object) *ownership {
	owners := slices.Clone(object.GetOwnerReferences())
	for i := range owners {
		owner := &owners[i]
		owner.APIVersion, owner.Kind, owner.Name, owner.UID = intern(owner.APIVersion), intern(owner.Kind), intern(owner.Name), intern(owner.UID)
	}
	return &ownership{
		Object:            noMetadata,
		namespace:         intern(object.GetNamespace()),
		name:              object.GetName(),
		resourceVersion:   object.GetResourceVersion(),
		uid:               object.GetUID(),
		owners:            owners,
		finalizers:        object.GetFinalizers(),
		deletionTimestamp: object.GetDeletionTimestamp(),
	}
}

func intern[S ~string](s S) S { return unique.Make(s).Value() }

func (o *ownership) GetNamespace() string                        { return o.namespace }
func (o *ownership) GetName() string                             { return o.name }
func (o *ownership) GetResourceVersion() string                  { return o.resourceVersion }
func (o *ownership) GetUID() types.UID                           { return o.uid }
func (o *ownership) GetOwnerReferences() []metav1.OwnerReference { return o.owners }
func (o *ownership) GetFinalizers() []string                     { return o.finalizers }
func (o *ownership) GetDeletionTimestamp() *metav1.Time          { return o.deletionTimestamp }

// DeepCopyObject returns a *metav1.PartialObjectMetadata, which may be changed.
func (o *ownership) DeepCopyObject() runtime.Object { return essentialsOf(o, nil).DeepCopy() }
