package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// errAwaitingCatchUp ends an attempt that cannot go on before a catch-up. It is not a failure: the
// catchUpScheduler queues the object again when the catch-up has finished.
var errAwaitingCatchUp = errors.New("waiting for the informers to catch up")

// process is what a worker runs for each queued object. It makes one attempt, and schedules a retry
// if that does not finish.
func (c *Collector) process(ctx context.Context, key ownership.Key) {
	epoch, o := c.retries.epoch.Load(), c.graph.Get(key)
	var err error
	if o != nil {
		err = c.attempt(ctx, o)
	}
	switch {
	case ctx.Err() != nil || errors.Is(err, errAwaitingCatchUp):
	case err == nil:
		if c.retries.clear(key) {
			c.graph.SetStuck(key, false)
		}
	default:
		if c.retries.record(key, err, epoch) {
			c.report(ctx, o, err)
		}
		c.queue.add(c.graph.SetStuck(key, true)...)
	}
}

// attempt makes the next write to o, if there is one. It considers o first as a dependent, then as
// an owner, and last as a namespace to empty.
func (c *Collector) attempt(ctx context.Context, o *ownership.Object) error {
	action, err := c.decideAsDependent(ctx, o)
	if action == nil && err == nil {
		action, err = c.decideAsOwner(o)
	}
	if action != nil {
		if err := c.apply(ctx, o, action); err != nil {
			return err
		}
		c.queue.add(c.graph.MarkOutdated(o)...)
		return nil
	}
	if c.shouldEmpty(o) {
		return cmp.Or(c.finishNamespace(ctx, o), err)
	}
	return err
}

// decideAsDependent returns the write that o's owners call for, and reads them from the cluster if
// the graph is not evidence enough. With no write to make, it returns an error if o has to be
// looked at again.
func (c *Collector) decideAsDependent(ctx context.Context, o *ownership.Object) (*ownership.Action, error) {
	states, enough := c.graph.OwnerStates(o)
	if enough {
		return c.graph.DecideAsDependent(o, states, false), nil
	}
	c.warnOfOwnersInOtherNamespaces(o)
	// Wait for the catch-ups before reading the owners, so that the reads are recent when they are
	// acted on. The loop asks again, because a read may show a foreground deletion that the graph
	// does not have yet.
	if _, ok := c.catchUpsFor(o, states); !ok {
		return nil, errAwaitingCatchUp
	}
	err := c.owners.resolve(ctx, o, states)
	for {
		caughtUp, ok := c.catchUpsFor(o, states)
		if !ok {
			return nil, errAwaitingCatchUp
		}
		mayHaveUnseenDependents := slices.ContainsFunc(caughtUp, func(d deletionCatchUp) bool { return len(mayHoldDependentsOf(d.result.unreadable, o)) > 0 })
		action := c.graph.DecideAsDependent(o, states, mayHaveUnseenDependents)
		if action == nil {
			// o stays because of an owner that the graph does not show as the cluster does. If that
			// owner is deleted before an informer has seen it, no event will queue o, so o needs a
			// retry.
			return nil, cmp.Or[error](err, errOwnerNotSeenYet)
		}
		stale := slices.IndexFunc(caughtUp, func(d deletionCatchUp) bool { return !c.observer.isStillValid(d.result) })
		if stale < 0 {
			return action, nil
		}
		c.catchUps.expire(caughtUp[stale].deletion)
	}
}

// A deletionCatchUp is a deletion, and the finished catch-up that began after it was seen.
type deletionCatchUp struct {
	deletion deletion
	result   catchUp
}

// catchUpsFor returns the finished catch-up of each of o's owners that is in foreground deletion.
// It reports false if one has not finished, and o is then queued when it has.
//
// Such an owner has to wait for o's own dependents too, so o is deleted in the foreground if it has
// any. Only after a catch-up can the graph be trusted to say that it has none.
func (c *Collector) catchUpsFor(o *ownership.Object, states []ownership.State) (all []deletionCatchUp, ok bool) {
	for i, state := range states {
		if state == ownership.DeletingDependents {
			d := deletion{o.Owners[i].UID, state}
			caughtUp, ok := c.catchUps.resultFor(d, o.Key)
			if !ok {
				return nil, false
			}
			all = append(all, deletionCatchUp{d, caughtUp})
		}
	}
	return all, true
}

// decideAsOwner returns the next write in o's own orphan or foreground deletion, if there is one.
// It returns a Release only if the graph still calls for one after a catch-up.
func (c *Collector) decideAsOwner(o *ownership.Object) (action *ownership.Action, err error) {
	if action = c.graph.DecideAsOwner(o); action == nil || action.Verb != ownership.Release {
		if o.State() == ownership.Orphaning {
			// o still has dependents. Require a catch-up that begins after the last of them has
			// been detached, since one that was missed would be deleted once o is gone.
			c.catchUps.expire(deletion{o.UID, ownership.Orphaning})
		}
		return action, nil
	}
	checkHeld := func(unreadable []UnreadableResource) error { return checkFinalizerHeld(o, unreadable) }
	if err := c.afterCatchUp(o, o.State(), checkHeld, func() { action = c.graph.DecideAsOwner(o) }); err != nil {
		return nil, err
	}
	return action, nil
}

// afterCatchUp calls read once the graph and the catalog have everything that was written before
// o's deletion. state says which deletion that is, and checkHeld returns an error if it has to wait
// for one of the unreadable resources.
//
// The caller may rely on what read saw only if the result is nil. It is errAwaitingCatchUp if the
// catch-up has not finished.
func (c *Collector) afterCatchUp(o *ownership.Object, state ownership.State, checkHeld func([]UnreadableResource) error, read func()) error {
	d := deletion{o.UID, state}
	if err := checkHeld(c.observer.knownUnreadable()); err != nil {
		c.catchUps.expire(d)
		return err
	}
	for {
		caughtUp, ok := c.catchUps.resultFor(d, o.Key)
		if !ok {
			return errAwaitingCatchUp
		}
		read()
		err := checkHeld(caughtUp.unreadable)
		if err == nil && c.observer.isStillValid(caughtUp) {
			return nil
		}
		if c.catchUps.expire(d); err != nil {
			return err
		}
	}
}

// checkFinalizerHeld returns an error with the cause Held if o has to keep a finalizer, because one
// of the unreadable resources may hold a dependent of o.
func checkFinalizerHeld(o *ownership.Object, unreadable []UnreadableResource) error {
	if unreadable = mayHoldDependentsOf(unreadable, o); len(unreadable) == 0 {
		return nil
	}
	return &retryError{cause: Held, error: fmt.Errorf("its finalizer %s stays until every resource that may hold a dependent can be read: %s", o.Finalizer(), summarize(unreadable))}
}

// apply makes a write, and counts and logs it.
func (c *Collector) apply(ctx context.Context, o *ownership.Object, action *ownership.Action) error {
	applied, err := c.client.apply(ctx, o, action)
	if err != nil {
		return fmt.Errorf("cannot %s it: %w", action.Verb, err)
	}
	c.writes.Add(1)
	if applied {
		c.applied[action.Verb].Add(1)
		klog.FromContext(ctx).V(2).Info("Wrote to an object", "action", action.Verb,
			"object", o.String(), "namespace", o.Namespace, "uid", o.UID, "reason", action.Reason)
	}
	return nil
}
