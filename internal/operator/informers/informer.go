package informers

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// An informer holds the objects of one sharedTerm, as one list and watch reports them. Unlike
// client-go's SharedIndexInformer, it knows the revision up to which it is complete. The kind's
// lock guards the fields that change.
type informer struct {
	kind     *kind
	term     *sharedTerm
	resource *resource
	// objectsAt lists and watches in the term's form. metadataAt asks only for metadata, for the
	// requests that need no more than names and revisions.
	objectsAt, metadataAt endpoint
	cancel                func()

	subscriptions subscriptionSet // those that it serves, and those being handed over to it

	// Invariant: objects reflects every change up to progress, and streamed <= progress. Only the
	// informer's own list and watch raise streamed. A probe can raise progress too.
	objects            table[entry]
	streamed, progress revision
	// comparedAt is a revision at which a list from the server was found equal to objects. That
	// says nothing of the history: the watch may still bring an object that was created and deleted
	// before that revision.
	comparedAt revision

	overlay       table[overlayEntry] // results of writes that the watch has yet to deliver
	unknownWrites table[unknownWrite] // writes whose result a reader has to ask the server for

	listed, watching bool // whether each has succeeded since the last failure
	synced, stopped  bool
	restored         bool   // the server has gone back in time, and the informer has yet to list again
	err              error  // the last failure, until it lists and watches again
	failures         int    // how many since it last listed and watched
	watchErr         error  // of the last attempt to watch, which a reflector may retry silently
	relist           func() // abandons the current list and watch
}

// A change is what an informer tells its subscriptions about one object. old is nil if the object
// is new to the informer, and new is nil if the informer no longer has it.
type change struct {
	key      types.NamespacedName
	old, new *entry
	// last is a deleted object's final state, if the server sent it.
	last     *entry
	revision revision
	// earliest is the first revision that a relist skipped, or 0 for a watch event. The object may
	// have changed at any revision from there on.
	earliest revision
	initial  bool // it comes from a first list, as in client-go's isInInitialList
	// rewound says to accept the change even if a higher revision has been seen. Either the server
	// has gone back in time, as after a restore of etcd, or its revisions are not numbers.
	rewound bool
}

func (k *kind) startInformer(t *sharedTerm) *informer {
	i := &informer{
		kind:          k,
		term:          t,
		resource:      k.resource.Load(),
		subscriptions: subscriptionSet{},
		objects:       table[entry]{},
		overlay:       table[overlayEntry]{},
		unknownWrites: table[unknownWrite]{},
		relist:        func() {},
		cancel:        func() {},
	}
	var objectsErr, metadataErr error
	i.objectsAt, objectsErr = t.clients.endpoint(k.gvk, i.resource, t.form)
	i.metadataAt, metadataErr = t.clients.endpoint(k.gvk, i.resource, Metadata)
	if err := errors.Join(objectsErr, metadataErr); err != nil {
		i.err = setupError{err}
	} else {
		i.cancel = k.pool.runner.spawn(i.run)
	}
	return i
}

// A setupError says why an informer could not even be started.
type setupError struct{ error }

func (i *informer) stop() {
	i.stopped = true
	i.cancel()
}

// refusal returns the informer's error if retrying alone will not fix it, with advice on what to
// do: the request is forbidden or invalid, or the informer could not be started. The informer keeps
// retrying a refused request, in case the grant arrives.
func (i *informer) refusal() error {
	switch {
	case i.err == nil:
		return nil
	case errors.As(i.err, &setupError{}):
		return i.err
	case apierrors.IsForbidden(i.err):
		where := "a ClusterRoleBinding"
		if i.resource.namespaced && i.term.namespace != "" {
			where = fmt.Sprintf("a RoleBinding in namespace %q", i.term.namespace)
		}
		return fmt.Errorf("grant list and watch on %s, with %s: %w", i.resource.GroupResource(), where, i.err)
	case apierrors.IsBadRequest(i.err), apierrors.IsInvalid(i.err):
		return fmt.Errorf("the server refuses to select %s by %s: %w", i.resource.GroupResource(), i.term.Filter, i.err)
	default:
		return nil
	}
}

// usable reports whether the informer can answer reads. One that has only lost its connection still
// can, from the objects that it has.
func (i *informer) usable() bool { return i.synced && i.refusal() == nil }

// failing reports whether narrower terms would do better with informers of their own. NotFound does
// not count, since their informers would meet it too.
func (i *informer) failing() bool {
	const maxFailures = 5 // in a row, for an informer that is still usable
	return i.err != nil && !apierrors.IsNotFound(i.err) && (!i.usable() || i.failures >= maxFailures)
}

// update calls apply under the kind's lock, unless the informer has stopped. If the informer has
// then both listed and started to watch, update marks it healthy and plans again.
func (i *informer) update(apply func()) {
	i.kind.mu.Lock()
	defer i.kind.mu.Unlock()
	if i.stopped {
		return
	}
	apply()
	if i.listed && i.watching && (!i.synced || i.err != nil) {
		// While the informer was refused, removals were decided without it. A selection may
		// therefore have dropped an object that this informer has had all along.
		for _, sub := range i.subscriptions.all() {
			if sub.source == i && i.refusal() != nil {
				sub.receivedUpTo = 0
				sub.replaySource()
			}
		}
		i.synced, i.err, i.failures = true, nil, 0
		i.kind.plan()
	}
	i.kind.wakeWaiters()
}

// fail records that a list or a watch has failed.
func (i *informer) fail(err error) {
	i.update(func() {
		i.err, i.listed, i.watching = err, false, false
		i.failures++
		if apierrors.IsNotFound(err) {
			i.kind.relocate.Raise()
		}
		i.kind.plan()
	})
}

// advanceTo notes that the list and watch have delivered every change up to r.
func (i *informer) advanceTo(r revision) {
	i.streamed = max(i.streamed, r)
	i.progress = max(i.progress, r)
	i.kind.pool.highest.raise(r)
}

// replace stores the result of a list, and tells the subscriptions how it differs from what the
// informer had. A list that is older than what the watch has delivered means that the server has
// gone back in time, so every revision remembered so far is forgotten.
func (i *informer) replace(entries []*entry, at revision) {
	rewound := at < i.streamed || i.restored
	if rewound {
		i.forgetRevisions()
	}
	earliest := i.completeUpTo() + 1
	i.advanceTo(at)
	i.listed = true

	// Fill the store before telling any subscription, since they look into it.
	previous := i.objects
	i.objects = table[entry]{}
	var changes []change
	for _, e := range entries {
		key := e.key()
		old := previous.get(key)
		previous.delete(key)
		if old != nil && old.metadata.GetResourceVersion() == e.metadata.GetResourceVersion() && old.metadata.GetUID() == e.metadata.GetUID() {
			e = old
		} else {
			changes = append(changes, change{key: key, old: old, new: e, revision: e.revision})
		}
		i.objects.set(key, e)
	}
	for key, old := range previous.in("") {
		changes = append(changes, change{key: key, old: old, revision: at})
	}
	for _, c := range changes {
		c.earliest, c.initial, c.rewound = earliest, !i.synced, rewound
		i.dispatch(c)
	}
	for _, sub := range i.subscriptions.all() {
		sub.doubtSkippedWrites(i, i, earliest)
	}
	i.forgetWrites()
}

// apply stores one watch event and tells the subscriptions.
func (i *informer) apply(c change) {
	if c.old = i.objects.get(c.key); c.new != nil {
		i.objects.set(c.key, c.new)
	} else {
		i.objects.delete(c.key)
	}
	if c.revision <= i.comparedAt {
		// Readers have been promised the state at comparedAt, which is newer than this event. Keep
		// showing them that state.
		i.setOverlay(c.key, c.old, i.comparedAt)
	}
	if o := i.overlay.get(c.key); o != nil && o.revision <= c.revision {
		i.overlay.delete(c.key)
	}
	i.dispatch(c)
}

// dispatch passes a change to the subscriptions of its namespace and to those that span namespaces.
// For one that is still being handed over to this informer, it saves the change.
func (i *informer) dispatch(c change) {
	c.rewound = c.rewound || c.revision == 0
	tell := func(namespace string) {
		for sub := range i.subscriptions[namespace] {
			if h := sub.handover; h != nil {
				h.warnReaders(sub, i, c)
			}
			if sub.source == i {
				sub.receive(c)
			} else {
				sub.handover.changes = append(sub.handover.changes, c)
			}
		}
	}
	if tell(""); c.key.Namespace != "" {
		tell(c.key.Namespace)
	}
}

// await is kind.await, but fails as soon as the informer is stopped or refused.
func (i *informer) await(ctx context.Context, done func() bool) error {
	return i.kind.await(ctx, func() (bool, error) {
		if i.stopped {
			return false, ErrStopped
		}
		return done(), i.refusal()
	})
}
