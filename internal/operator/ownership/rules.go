package ownership

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// A Verb is a kind of Action.
type Verb string

const (
	// Delete deletes the object with Action.Policy.
	Delete Verb = "delete"
	// Detach removes some references, and leaves Action.Owners.
	Detach Verb = "detach"
	// Unblock clears blockOwnerDeletion in some references, and leaves Action.Owners.
	Unblock Verb = "unblock"
	// Release removes the orphan or foregroundDeletion finalizer, and leaves Action.Finalizers.
	Release Verb = "release"
)

// An Action is one write to an object. It is right only for the version that it was decided on.
type Action struct {
	Verb       Verb
	Policy     metav1.DeletionPropagation
	Owners     []metav1.OwnerReference
	Finalizers []string
	Reason     string
}

// States returns what the graph knows of each of o's owners, which is never Absent. It also
// reports whether that is enough for Decide. If not, the caller must replace all but
// Orphaning with what the cluster says.
func (g *Graph) States(o *Object) (states []State, enough bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	states = make([]State, len(o.Owners))
	for i, ref := range o.Owners {
		// Kubernetes orphans by UID, however wrong the rest of the reference is.
		if owner := g.leaving[ref.UID]; owner != nil && owner.State() == Orphaning {
			states[i] = Orphaning
		} else if owner := g.owner(o, ref); owner != nil {
			states[i] = owner.State()
		}
	}
	return states, o.Terminating || !slices.Contains(states, Unknown) && !slices.Contains(states, Waiting)
}

// Decide returns what to do with o as a dependent, given the state of each owner, or nil.
// With hidden, o may have dependents of its own that the graph lacks.
func (g *Graph) Decide(o *Object, states []State, hidden bool) *Action {
	switch {
	case len(states) == 0:
		return nil
	case !o.Terminating && slices.Contains(states, Unknown):
		// That owner may be gone, and must then be dropped along with one that is orphaning.
		return nil
	case o.Terminating || slices.Contains(states, Unresolvable):
		return detach(o, states, Orphaning)
	case slices.Contains(states, Solid) || slices.Contains(states, Orphaning):
		// An orphaning owner keeps o too. Dropping only that reference would leave o to
		// be deleted for the sake of owners that may have gone first.
		return detach(o, states, Orphaning, Waiting, Absent)
	}

	action := &Action{Verb: Delete, Policy: metav1.DeletePropagationBackground, Reason: explain(o, states, Waiting, Absent)}
	switch {
	case slices.Contains(states, Waiting) && (hidden || g.HasDependents(o.UID)):
		// Kubernetes takes this for a cycle, without looking further.
		if dependent := g.waitingDependent(o); dependent != nil && slices.ContainsFunc(o.Owners, isBlocking) {
			return unblock(o, isBlocking, "its dependent "+dependent.String()+" is in foreground deletion too, which may be a cycle")
		}
		action.Policy = metav1.DeletePropagationForeground
	case slices.Contains(o.Finalizers, metav1.FinalizerOrphanDependents):
		action.Policy = metav1.DeletePropagationOrphan
	case slices.Contains(o.Finalizers, metav1.FinalizerDeleteDependents):
		action.Policy = metav1.DeletePropagationForeground
	}
	return action
}

// Finish returns what to do with o as an Orphaning or Waiting owner, or nil while it has
// dependents to wait for. A Release is right only if the graph has all of them.
func (g *Graph) Finish(o *Object) *Action {
	g.mu.RLock()
	defer g.mu.RUnlock()
	switch o.State() {
	case Orphaning:
		if g.dependents[o.UID] != nil {
			return nil
		}
		return release(o, "nothing refers to it")
	case Waiting:
		closesCycle := func(ref metav1.OwnerReference) bool { return g.waitsFor(ref, o.UID, sets.New[types.UID]()) }
		if slices.ContainsFunc(o.Owners, closesCycle) {
			return unblock(o, closesCycle, "it is in a cycle of objects that all wait for each other")
		}
		for key := range g.dependents[o.UID] {
			// One that does not block still gets its turn first. Afterwards another
			// finalizer may keep o, which would then be Solid.
			if dependent := g.get(key); dependent.Blocks(o.UID) || !dependent.Terminating && !g.stuck.Has(key) {
				return nil
			}
		}
		return release(o, "no dependent blocks it")
	default:
		return nil
	}
}

// waitsFor reports whether blocking references lead from ref up to target, through Waiting objects only.
func (g *Graph) waitsFor(ref metav1.OwnerReference, target types.UID, visited sets.Set[types.UID]) bool {
	owner := g.leaving[ref.UID]
	if !isBlocking(ref) || owner == nil || owner.State() != Waiting || visited.Has(ref.UID) {
		return false
	}
	visited.Insert(ref.UID)
	return ref.UID == target || slices.ContainsFunc(owner.Owners, func(next metav1.OwnerReference) bool { return g.waitsFor(next, target, visited) })
}

func (g *Graph) waitingDependent(o *Object) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for key := range g.dependents[o.UID] {
		if dependent := g.get(key); dependent.State() == Waiting {
			return dependent
		}
	}
	return nil
}

func detach(o *Object, states []State, from ...State) *Action {
	var kept []metav1.OwnerReference
	for i, ref := range o.Owners {
		if !slices.Contains(from, states[i]) {
			kept = append(kept, ref)
		}
	}
	if len(kept) == len(o.Owners) {
		return nil
	}
	return &Action{Verb: Detach, Owners: kept, Reason: explain(o, states, from...)}
}

func unblock(o *Object, chosen func(metav1.OwnerReference) bool, reason string) *Action {
	owners := slices.Clone(o.Owners)
	for i, ref := range owners {
		if chosen(ref) {
			owners[i].BlockOwnerDeletion = new(false)
		}
	}
	return &Action{Verb: Unblock, Owners: owners, Reason: reason}
}

func release(o *Object, reason string) *Action {
	kept := slices.DeleteFunc(slices.Clone(o.Finalizers), func(finalizer string) bool { return finalizer == o.Finalizer() })
	return &Action{Verb: Release, Finalizers: kept, Reason: reason}
}

var predicates = map[State]string{
	Orphaning: " is orphaning its dependents",
	Waiting:   " is in foreground deletion",
	Absent:    " is gone",
}

func explain(o *Object, states []State, relevant ...State) string {
	var clauses []string
	for i, ref := range o.Owners {
		if slices.Contains(relevant, states[i]) {
			clauses = append(clauses, "its owner "+OwnerName(ref)+predicates[states[i]])
		}
	}
	return strings.Join(clauses, ", and ")
}

// Outcome returns what kube-apiserver would make of o after the action, and whether that
// leaves nothing in its metadata to keep it.
func (a *Action) Outcome(o *Object) (after *Object, free bool) {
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
