package collector

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// A Step is one line of a dry run: a write that a collector would make to an object, or the reason
// why it would leave the object as it is.
type Step struct {
	Object *ownership.Object
	// Action is the write. If it is nil, Err says why there is none.
	Action *ownership.Action
	Err    error
}

// DryRun is a dry run. It returns the writes that a collector would make, to the end of every
// cascade, followed by the objects that it could not deal with. It reads owners from the cluster as
// a collector does, but applies the writes only to s.Graph, which it therefore changes.
func (s *Survey) DryRun(ctx context.Context) ([]Step, error) {
	d := dryRun{Survey: s, written: map[types.UID]*ownership.Object{}, kept: map[ownership.Key]error{}, finalized: sets.New[types.UID]()}
	for due := s.Graph.Objects(); len(due) > 0; {
		next := sets.New[ownership.Key]()
		for _, o := range due {
			if o = s.Graph.Get(o.Key); o != nil {
				next.Insert(d.attempt(ctx, o)...)
			}
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		due = d.sorted(next)
	}
	for _, o := range d.sorted(sets.KeySet(d.kept)) {
		d.steps = append(d.steps, Step{Object: o, Err: d.kept[o.Key]})
	}
	return d.steps, nil
}

// A dryRun is the state of one call of DryRun.
type dryRun struct {
	*Survey
	steps []Step
	// written has the objects that the dry run has pretended to write to, as they were before. For
	// these the graph is right, and what the cluster says is not.
	written map[types.UID]*ownership.Object
	// kept has the objects that could not be dealt with, and why.
	kept map[ownership.Key]error
	// finalized has the namespaces that the dry run has pretended to finalize. Until then the
	// finalizer in a namespace's spec keeps it, which an ownership.Object does not show.
	finalized sets.Set[types.UID]
}

// attempt does what Collector.attempt does, but writes to the graph instead of the cluster.
func (d *dryRun) attempt(ctx context.Context, o *ownership.Object) (affected []ownership.Key) {
	delete(d.kept, o.Key)
	action, err := d.decide(ctx, o)
	if action == nil {
		if err != nil && !errors.Is(err, errOwnerNotSeenYet) {
			d.kept[o.Key] = err
		}
		return d.Graph.SetStuck(o.Key, err != nil)
	}
	d.steps = append(d.steps, Step{Object: o, Action: action})
	d.written[o.UID] = o
	after, removable := action.Outcome(o)
	if removable && (o.Resource.GroupResource() != namespaces || d.finalized.Has(o.UID)) {
		return d.Graph.Remove(o.Key)
	}
	affected, _ = d.Graph.Set(after)
	return affected
}

// decide returns the write that a collector would make to o next, or else why it would retry o.
func (d *dryRun) decide(ctx context.Context, o *ownership.Object) (action *ownership.Action, err error) {
	states, enough := d.Graph.OwnerStates(o)
	if !enough {
		err = cmp.Or[error](d.collector.owners.resolve(ctx, o, states), errOwnerNotSeenYet)
		d.applyEarlierSteps(o, states)
	}
	mayHaveUnseenDependents := len(mayHoldDependentsOf(d.Unreadable, o)) > 0
	action = cmp.Or(d.Graph.DecideAsDependent(o, states, mayHaveUnseenDependents), d.Graph.DecideAsOwner(o))
	if action != nil && action.Verb == ownership.Release && mayHaveUnseenDependents {
		return nil, checkFinalizerHeld(o, d.Unreadable)
	}
	if action == nil && d.collector.shouldEmpty(o) && !d.finalized.Has(o.UID) {
		if held := checkNamespaceHeld(d.Unreadable); held != nil {
			return nil, held
		}
		d.finalized.Insert(o.UID)
		action = &ownership.Action{Verb: ownership.Release, Finalizers: o.Finalizers, Reason: "it is terminating, so everything in it goes first"}
	}
	return action, err
}

// applyEarlierSteps corrects the states that were read from the cluster. The cluster still has the
// owners that the dry run has pretended to change or delete, so their states come from the graph.
func (d *dryRun) applyEarlierSteps(o *ownership.Object, states []ownership.State) {
	for i, ref := range o.Owners {
		was := d.written[ref.UID]
		if was == nil || slices.Contains([]ownership.State{ownership.Unknown, ownership.Unresolvable, ownership.Absent}, states[i]) {
			continue
		}
		states[i] = ownership.Absent
		if owner := d.Graph.Get(was.Key); owner != nil {
			states[i] = owner.State()
		}
	}
}

func (d *dryRun) sorted(keys sets.Set[ownership.Key]) (objects []*ownership.Object) {
	for key := range keys {
		if o := d.Graph.Get(key); o != nil {
			objects = append(objects, o)
		}
	}
	slices.SortFunc(objects, ownership.Compare)
	return objects
}
