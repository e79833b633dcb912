package ownership

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Verb is a kind of Action.
type Verb string

const (
	// Delete deletes the object with Action.Policy.
	Delete Verb = "delete"
	// Detach removes some owner references. Action.Owners has those that remain.
	Detach Verb = "detach"
	// Unblock clears blockOwnerDeletion in some owner references, to let a cycle end. Action.Owners
	// has all the references as they should be afterwards.
	Unblock Verb = "unblock"
	// Release removes a finalizer, such as orphan or foregroundDeletion. Action.Finalizers has the
	// finalizers that remain.
	Release Verb = "release"
)

// An Action is one write to an object. It is correct only for the version of the object that it was
// decided on, so the write needs that version as a precondition.
type Action struct {
	Verb       Verb
	Policy     metav1.DeletionPropagation
	Owners     []metav1.OwnerReference
	Finalizers []string
	Reason     string // for people: it is logged, and printed by a dry run
}

// Outcome predicts what kube-apiserver makes of o when the action is carried out, for a dry run.
// removable is true if the action leaves o terminating with no finalizer in its metadata, so that
// the server removes it.
func (a *Action) Outcome(o *Object) (after *Object, removable bool) {
	after = new(*o)
	switch a.Verb {
	case Detach, Unblock:
		after.Owners = a.Owners
		return after, false
	case Release:
		after.Finalizers = a.Finalizers
	case Delete:
		after.Terminating = true
		after.Finalizers = slices.DeleteFunc(slices.Clone(o.Finalizers), func(finalizer string) bool {
			return finalizer == metav1.FinalizerOrphanDependents || finalizer == metav1.FinalizerDeleteDependents
		})
		switch a.Policy {
		case metav1.DeletePropagationOrphan:
			after.Finalizers = append(after.Finalizers, metav1.FinalizerOrphanDependents)
		case metav1.DeletePropagationForeground:
			after.Finalizers = append(after.Finalizers, metav1.FinalizerDeleteDependents)
		}
	}
	return after, len(after.Finalizers) == 0
}
