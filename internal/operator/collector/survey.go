package collector

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

const (
	// surveyLoadTimeout is how long a survey waits for resources that are still loading.
	surveyLoadTimeout = 2 * time.Minute
	// surveyErrorTimeout is how long it retries those that fail, as a new one may at first.
	surveyErrorTimeout = 3 * time.Second
)

// A Survey is the ownership in a cluster at about one moment. Nothing about it writes to the cluster.
type Survey struct {
	Graph      *ownership.Graph
	BlindSpots []BlindSpot
	// Unmatched has the names in Options that no resource has.
	Unmatched []string

	collector *Collector
}

// Survey reads every resource in scope once.
func (c *Collector) Survey(ctx context.Context) (*Survey, error) {
	if c.used.Swap(true) {
		return nil, errUsed
	}
	defer close(c.stopped)
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() {
		defer cancel()
		ended <- c.observer.run(ctx)
	}()
	taken := c.patientCensus(ctx)
	interruption := ctx.Err()
	cancel()
	if err := cmp.Or(<-ended, interruption); err != nil {
		return nil, err
	}
	if taken.monitors == nil && len(taken.blind) > 0 {
		return nil, errors.New(summarize(taken.blind))
	}

	s := &Survey{Graph: c.graph, BlindSpots: taken.blind, collector: c}
	for _, p := range c.observer.scope.unmatched(c.observer.pool.Catalog()) {
		s.Unmatched = append(s.Unmatched, p.String())
	}
	// The monitors have stopped, and nothing is loading any more.
	c.observer.monitors, c.owners.once = nil, true
	return s, nil
}

func (c *Collector) patientCensus(ctx context.Context) census {
	for began := time.Now(); ; {
		taken, _ := c.observer.takeCensus(ctx)
		loading := slices.ContainsFunc(taken.monitors, (*monitor).loading) && time.Since(began) < surveyLoadTimeout
		failing := slices.ContainsFunc(taken.blind, func(b BlindSpot) bool { return !apierrors.IsForbidden(b.Err) }) && time.Since(began) < surveyErrorTimeout
		if !loading && !failing || await(ctx, nil, time.After(time.Second/roundsPerSecond)) != nil {
			return taken
		}
	}
}

// A Step is something that a collector would do to an object, or would not do and why.
type Step struct {
	Object *ownership.Object
	// Action is nil if Err says why the object stays as it is.
	Action *ownership.Action
	Err    error
}

// Rehearse returns what a collector would do, to the end of every cascade, and then what it
// would leave undone. It reads owners as a collector does, and plays the writes out on s.Graph.
func (s *Survey) Rehearse(ctx context.Context) ([]Step, error) {
	r := rehearsal{Survey: s, touched: map[types.UID]*ownership.Object{}, undone: map[ownership.Key]error{}, finalized: sets.New[types.UID]()}
	for due := s.Graph.Objects(); len(due) > 0; {
		next := sets.New[ownership.Key]()
		for _, o := range due {
			if o = s.Graph.Get(o.Key); o != nil {
				next.Insert(r.attempt(ctx, o)...)
			}
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
		}
		due = r.sorted(next)
	}
	for _, o := range r.sorted(sets.KeySet(r.undone)) {
		r.steps = append(r.steps, Step{Object: o, Err: r.undone[o.Key]})
	}
	return r.steps, nil
}

type rehearsal struct {
	*Survey
	steps []Step
	// touched has the objects, as they were, that the cluster no longer speaks for.
	touched map[types.UID]*ownership.Object
	undone  map[ownership.Key]error
	// finalized has the namespaces that the finalizer in their spec no longer keeps.
	finalized sets.Set[types.UID]
}

func (r *rehearsal) attempt(ctx context.Context, o *ownership.Object) (affected []ownership.Key) {
	delete(r.undone, o.Key)
	action, err := r.decide(ctx, o)
	if action == nil {
		if err != nil && !errors.Is(err, errNotYet) {
			r.undone[o.Key] = err
		}
		return r.Graph.SetStuck(o.Key, err != nil)
	}
	r.steps = append(r.steps, Step{Object: o, Action: action})
	r.touched[o.UID] = o
	after, free := action.Outcome(o)
	if free && (o.Resource.GroupResource() != namespaces || r.finalized.Has(o.UID)) {
		return r.Graph.Remove(o.Key)
	}
	affected, _ = r.Graph.Set(after)
	return affected
}

func (r *rehearsal) decide(ctx context.Context, o *ownership.Object) (action *ownership.Action, err error) {
	states, enough := r.Graph.States(o)
	if !enough {
		err = cmp.Or[error](r.collector.owners.resolve(ctx, o, states), errNotYet)
		r.correct(o, states)
	}
	hidden := len(hiding(r.BlindSpots, o)) > 0
	action, finalizer := cmp.Or(r.Graph.Decide(o, states, hidden), r.Graph.Finish(o)), o.Finalizer()
	finalizes := action == nil && r.collector.finishes(o) && !r.finalized.Has(o.UID)
	if finalizes {
		action = &ownership.Action{Verb: ownership.Release, Finalizers: o.Finalizers, Reason: "it is terminating, so everything in it goes first"}
		finalizer = string(corev1.FinalizerKubernetes)
	}
	if action != nil && action.Verb == ownership.Release && hidden {
		return nil, hold(o, finalizer, r.BlindSpots)
	}
	if finalizes {
		r.finalized.Insert(o.UID)
	}
	return action, err
}

// correct replaces what the cluster says of o's owners with what the rehearsal has made of them.
func (r *rehearsal) correct(o *ownership.Object, states []ownership.State) {
	for i, ref := range o.Owners {
		was := r.touched[ref.UID]
		if was == nil || slices.Contains([]ownership.State{ownership.Unknown, ownership.Unresolvable, ownership.Absent}, states[i]) {
			continue
		}
		states[i] = ownership.Absent
		if owner := r.Graph.Get(was.Key); owner != nil {
			states[i] = owner.State()
		}
	}
}

func (r *rehearsal) sorted(keys sets.Set[ownership.Key]) (objects []*ownership.Object) {
	for key := range keys {
		if o := r.Graph.Get(key); o != nil {
			objects = append(objects, o)
		}
	}
	slices.SortFunc(objects, ownership.Compare)
	return objects
}
