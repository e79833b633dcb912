package ownership

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// OwnerStates returns the state of each of o's owners according to the graph, in the order of
// o.Owners. An owner that the graph lacks is Unknown, never Absent.
//
// enough is true if these states can be passed to DecideAsDependent as they are, which is when they
// cannot lead to a deletion. Otherwise the caller must first replace each state but Orphaning with
// what it reads from the cluster.
func (g *Graph) OwnerStates(o *Object) (states []State, enough bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	states = make([]State, len(o.Owners))
	for i, ref := range o.Owners {
		// Kubernetes orphans every object that refers to the owner's UID, even if the kind, the
		// name or the namespace is wrong.
		if owner := g.finalizing[ref.UID]; owner != nil && owner.State() == Orphaning {
			states[i] = Orphaning
		} else if owner := g.owner(o, ref); owner != nil {
			states[i] = owner.State()
		}
	}
	return states, o.Terminating || !slices.Contains(states, Unknown) && !slices.Contains(states, DeletingDependents)
}

// DecideAsDependent returns the write that o's owners call for, or nil if o stays as it is. states
// has the state of each owner, in the order of o.Owners.
//
// mayHaveUnseenDependents says that o may have dependents which the graph lacks, because some
// resource cannot be read. A foreground deletion then treats o as if it had dependents.
func (g *Graph) DecideAsDependent(o *Object, states []State, mayHaveUnseenDependents bool) *Action {
	switch {
	case len(states) == 0:
		return nil
	case !o.Terminating && slices.Contains(states, Unknown):
		// Wait, even if another owner is orphaning o. The unknown owner may turn out to be
		// gone, and both references must then be removed in one write (see below).
		return nil
	case o.Terminating || slices.Contains(states, Unresolvable):
		// Either o is already being deleted, or it has an owner that may exist. All that is
		// left to do is to let the orphaning owners finish.
		return detach(o, states, Orphaning)
	case slices.Contains(states, Present) || slices.Contains(states, Orphaning):
		// o stays, and loses its references to the owners that are gone or going. An orphaning
		// owner keeps o just as a present one does. If only the reference to it were removed,
		// the references to owners that are gone would remain, and o would then be deleted.
		return detach(o, states, Orphaning, DeletingDependents, Absent)
	}

	// Every owner is gone or in foreground deletion, so o is deleted. The policy is foreground if
	// an owner has to wait for o's own dependents too, and otherwise the one that o's finalizers
	// ask for.
	action := &Action{Verb: Delete, Policy: metav1.DeletePropagationBackground, Reason: explain(o, states, DeletingDependents, Absent)}
	switch {
	case slices.Contains(states, DeletingDependents) && (mayHaveUnseenDependents || g.HasDependents(o.UID)):
		// If a dependent of o is already in foreground deletion, it may be the owner that waits for
		// o, and the two would wait for each other. Kubernetes does not check whether there really
		// is a cycle, and makes o stop blocking its owners. So does this.
		if dependent := g.dependentInForegroundDeletion(o); dependent != nil && slices.ContainsFunc(o.Owners, isBlocking) {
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

// DecideAsOwner returns the next write in o's own orphan or foreground deletion. It returns nil if
// o is in neither, or still has dependents to wait for. A Release is correct only if the graph has
// all of o's dependents, which the caller has to make sure of.
func (g *Graph) DecideAsOwner(o *Object) *Action {
	g.mu.RLock()
	defer g.mu.RUnlock()
	switch o.State() {
	case Orphaning:
		if g.dependents[o.UID] != nil {
			return nil
		}
		return release(o, "nothing refers to it")
	case DeletingDependents:
		closesCycle := func(ref metav1.OwnerReference) bool { return g.blocksTransitively(ref, o.UID, sets.New[types.UID]()) }
		if slices.ContainsFunc(o.Owners, closesCycle) {
			return unblock(o, closesCycle, "it is in a cycle of objects that all wait for each other")
		}
		for key := range g.dependents[o.UID] {
			// A dependent that does not block is waited for too, until its deletion has begun or
			// has failed. If o were released first and another finalizer kept it, o would be
			// Present again, and that dependent would not be deleted.
			if dependent := g.get(key); dependent.Blocks(o.UID) || !dependent.Terminating && !g.stuck.Has(key) {
				return nil
			}
		}
		return release(o, "no dependent blocks it")
	default:
		return nil
	}
}

// blocksTransitively reports whether a chain of blocking references leads from ref to the owner
// target, with every owner on the way in foreground deletion. If ref is one of target's own
// references, that is a cycle in which no member can finish.
func (g *Graph) blocksTransitively(ref metav1.OwnerReference, target types.UID, visited sets.Set[types.UID]) bool {
	owner := g.finalizing[ref.UID]
	if !isBlocking(ref) || owner == nil || owner.State() != DeletingDependents || visited.Has(ref.UID) {
		return false
	}
	visited.Insert(ref.UID)
	return ref.UID == target || slices.ContainsFunc(owner.Owners, func(next metav1.OwnerReference) bool { return g.blocksTransitively(next, target, visited) })
}

// dependentInForegroundDeletion returns one of o's dependents that is DeletingDependents, or nil.
func (g *Graph) dependentInForegroundDeletion(o *Object) *Object {
	g.mu.RLock()
	defer g.mu.RUnlock()
	for key := range g.dependents[o.UID] {
		if dependent := g.get(key); dependent.State() == DeletingDependents {
			return dependent
		}
	}
	return nil
}

// detach returns the action that removes o's references to the owners whose state is among from, or
// nil if it has none.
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

// unblock returns the action that clears blockOwnerDeletion in the chosen references.
func unblock(o *Object, chosen func(metav1.OwnerReference) bool, reason string) *Action {
	owners := slices.Clone(o.Owners)
	for i, ref := range owners {
		if chosen(ref) {
			owners[i].BlockOwnerDeletion = new(false)
		}
	}
	return &Action{Verb: Unblock, Owners: owners, Reason: reason}
}

// release returns the action that removes o.Finalizer and keeps the other finalizers.
func release(o *Object, reason string) *Action {
	kept := slices.DeleteFunc(slices.Clone(o.Finalizers), func(finalizer string) bool { return finalizer == o.Finalizer() })
	return &Action{Verb: Release, Finalizers: kept, Reason: reason}
}

var stateDescriptions = map[State]string{
	Orphaning:          " is orphaning its dependents",
	DeletingDependents: " is in foreground deletion",
	Absent:             " is gone",
}

// explain returns an Action's Reason. It names each of o's owners whose state is among relevant.
func explain(o *Object, states []State, relevant ...State) string {
	var clauses []string
	for i, ref := range o.Owners {
		if slices.Contains(relevant, states[i]) {
			clauses = append(clauses, "its owner "+OwnerName(ref)+stateDescriptions[states[i]])
		}
	}
	return strings.Join(clauses, ", and ")
}
