package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// errAwaitsCensus ends an attempt that rounds will queue again.
var errAwaitsCensus = errors.New("waiting for a census")

// process makes one attempt on an object, and sees to the next if that is needed.
func (c *Collector) process(ctx context.Context, key ownership.Key) {
	epoch, o := c.setbacks.epoch.Load(), c.graph.Get(key)
	var err error
	if o != nil {
		err = c.attempt(ctx, o)
	}
	switch {
	case ctx.Err() != nil || errors.Is(err, errAwaitsCensus):
	case err == nil:
		if c.setbacks.clear(key) {
			c.graph.SetStuck(key, false)
		}
	default:
		if c.setbacks.note(key, err, epoch) {
			c.report(ctx, o, err)
		}
		c.queue.add(c.graph.SetStuck(key, true)...)
	}
}

func (c *Collector) attempt(ctx context.Context, o *ownership.Object) error {
	action, err := c.asDependent(ctx, o)
	if action == nil && err == nil {
		action, err = c.asOwner(o)
	}
	if action != nil {
		if err := c.apply(ctx, o, action); err != nil {
			return err
		}
		c.queue.add(c.graph.Outdate(o)...)
		return nil
	}
	if c.finishes(o) {
		return cmp.Or(c.finishNamespace(ctx, o), err)
	}
	return err
}

// asDependent returns what o's owners call for. Failing that, it may say why o needs another look.
func (c *Collector) asDependent(ctx context.Context, o *ownership.Object) (*ownership.Action, error) {
	states, enough := c.graph.States(o)
	if enough {
		return c.graph.Decide(o, states, false), nil
	}
	c.warnOfOwnersElsewhere(o)
	if _, ok := c.censuses(o, states); !ok {
		return nil, errAwaitsCensus
	}
	err := c.owners.resolve(ctx, o, states)
	for {
		taken, ok := c.censuses(o, states)
		if !ok {
			return nil, errAwaitsCensus
		}
		hidden := slices.ContainsFunc(taken, func(t booked) bool { return len(hiding(t.blind, o)) > 0 })
		action := c.graph.Decide(o, states, hidden)
		if action == nil {
			// The cluster has an owner that the graph lacks, and perhaps no informer will ever show it.
			return nil, cmp.Or[error](err, errNotYet)
		}
		stale := slices.IndexFunc(taken, func(t booked) bool { return !c.observer.stillHolds(t.census) })
		if stale < 0 {
			return action, nil
		}
		c.rounds.expire(taken[stale].deletion)
	}
}

// booked is the census that was taken for a deletion.
type booked struct {
	deletion
	census
}

// censuses returns one for each Waiting owner, or false if some has had none. That owner is
// to wait for o's own dependents too, and only a census tells whether the graph has them.
func (c *Collector) censuses(o *ownership.Object, states []ownership.State) (all []booked, ok bool) {
	for i, state := range states {
		if state == ownership.Waiting {
			d := deletion{o.Owners[i].UID, state}
			taken, ok := c.rounds.since(d, o.Key)
			if !ok {
				return nil, false
			}
			all = append(all, booked{d, taken})
		}
	}
	return all, true
}

// asOwner returns the next step in o's own orphan or foreground deletion.
func (c *Collector) asOwner(o *ownership.Object) (action *ownership.Action, err error) {
	if action = c.graph.Finish(o); action == nil || action.Verb != ownership.Release {
		if o.State() == ownership.Orphaning {
			c.rounds.expire(deletion{o.UID, ownership.Orphaning}) // a dependent that it missed would be deleted, so the census comes last
		}
		return action, nil
	}
	if err := c.withCensus(o, o.State(), o.Finalizer(), func() { action = c.graph.Finish(o) }); err != nil {
		return nil, err
	}
	return action, nil
}

// withCensus calls look on a graph that has all that was written before o's deletion. Only
// if it returns nil can what look saw be relied on.
func (c *Collector) withCensus(o *ownership.Object, state ownership.State, finalizer string, look func()) error {
	d := deletion{o.UID, state}
	if err := hold(o, finalizer, c.observer.knownBlindSpots()); err != nil {
		c.rounds.expire(d)
		return err
	}
	for {
		taken, ok := c.rounds.since(d, o.Key)
		if !ok {
			return errAwaitsCensus
		}
		look()
		err := hold(o, finalizer, taken.blind)
		if err == nil && c.observer.stillHolds(taken) {
			return nil
		}
		if c.rounds.expire(d); err != nil {
			return err
		}
	}
}

// hold returns an error if o has to keep a finalizer because of some blind spots.
func hold(o *ownership.Object, finalizer string, blind []BlindSpot) error {
	if blind = hiding(blind, o); len(blind) == 0 {
		return nil
	}
	return &setback{cause: Held, error: fmt.Errorf("its finalizer %s stays while a dependent may be out of sight: %s", finalizer, summarize(blind))}
}

func (c *Collector) apply(ctx context.Context, o *ownership.Object, action *ownership.Action) error {
	applied, err := c.client.apply(ctx, o, action)
	if err != nil {
		return fmt.Errorf("cannot %s it: %w", action.Verb, err)
	}
	c.progress.Add(1)
	if applied {
		c.applied[action.Verb].Add(1)
		klog.FromContext(ctx).V(2).Info("Wrote to an object", "action", action.Verb,
			"object", o.String(), "namespace", o.Namespace, "uid", o.UID, "reason", action.Reason)
	}
	return nil
}

func (c *Collector) report(ctx context.Context, o *ownership.Object, err error) {
	if causeOf(err) == Unresolved {
		klog.FromContext(ctx).Info("Keeping this object and any like it, since an owner cannot be looked up",
			"object", o.String(), "namespace", o.Namespace, "reason", err.Error())
		return
	}
	klog.FromContext(ctx).Error(err, "Cannot collect an object yet", "object", o.String(), "namespace", o.Namespace)
	if causeOf(err) == Held {
		c.recorder.Event(referenceTo(o), corev1.EventTypeWarning, "FinalizerHeld", err.Error())
	}
}

// warnOfOwnersElsewhere records the event by which Kubernetes' users know to find invalid references.
func (c *Collector) warnOfOwnersElsewhere(o *ownership.Object) {
	for _, ref := range o.Owners {
		if owner := c.graph.Find(ref); owner != nil && owner.Namespace != "" && owner.Namespace != o.Namespace {
			c.recorder.Eventf(referenceTo(o), corev1.EventTypeWarning, "OwnerRefInvalidNamespace",
				"its owner %s is in another namespace, and an owner must be in its dependent's or in none", ownership.OwnerName(ref))
		}
	}
}

func referenceTo(o *ownership.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: o.Resource.GroupVersion().String(), Kind: o.Resource.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID,
	}
}
