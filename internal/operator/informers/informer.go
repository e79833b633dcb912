package informers

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// An informer holds the objects of one demand, as one list and watch reports them.
// Its kind's lock guards its changing fields.
type informer struct {
	kind     *kind
	term     *sharedTerm
	resource *resource
	// objectsAt serves the demand's form, and metadataAt only metadata.
	objectsAt, metadataAt endpoint
	cancel                func()

	subscriptions subscriptionSet // those that it feeds, or is being handed

	// Invariant: objects reflects every change up to progress, and heard <= progress.
	// A probe can raise progress; only the informer's own stream raises heard.
	objects            table[entry]
	streamed, progress revision
	// verified is a revision at which a list was found equal to objects. The stream
	// may still bring objects that came and went before it.
	comparedAt revision

	overlay       table[overlayEntry] // written states that the stream has not reached
	unknownWrites table[unknownWrite] // writes whose outcome is not known

	listed, watching bool // since the last failure
	synced, stopped  bool
	err              error  // the last failure, until it lists and watches again
	failures         int    // since it last did
	watchErr         error  // of the last attempt to watch, which a reflector may retry without failing
	relist           func() // abandons the current list and watch
}

// A change is what an informer tells its bindings. old and new may each be nil.
type change struct {
	key      types.NamespacedName
	old, new *entry
	// last is a deleted object's final state, if the server sent it.
	last     *entry
	revision revision
	initial  bool
	// rewound says to believe the change although its revision is not the newest: the
	// server has gone back in time, or does not number its revisions.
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
	i.objectsAt, objectsErr = k.pool.clients.endpoint(k.gvk, i.resource, t.form)
	i.metadataAt, metadataErr = k.pool.clients.endpoint(k.gvk, i.resource, Metadata)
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

// refusal returns the informer's failure if waiting will not mend it.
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

// usable reports whether the informer can answer reads. One that has lost its connection can.
func (i *informer) usable() bool { return i.synced && i.refusal() == nil }

// failing reports whether narrower demands would do better with informers of their own.
func (i *informer) failing() bool {
	const maxFailures = 5 // of one that has worked
	return i.err != nil && !apierrors.IsNotFound(i.err) && (!i.usable() || i.failures >= maxFailures)
}

// update applies something that the stream said, under the lock.
func (i *informer) update(apply func()) {
	i.kind.mu.Lock()
	defer i.kind.mu.Unlock()
	if i.stopped {
		return
	}
	apply()
	if i.listed && i.watching && (!i.synced || i.err != nil) {
		// Objects may have been taken for deleted while it could not speak for them.
		for _, sub := range i.subscriptions.all() {
			if sub.source == i && i.refusal() != nil {
				sub.replaySource()
			}
		}
		i.synced, i.err, i.failures = true, nil, 0
		i.kind.plan()
	}
	i.kind.wakeWaiters()
}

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

// hear notes that the stream has delivered every change up to r.
func (i *informer) advanceTo(r revision) {
	i.streamed = max(i.streamed, r)
	i.progress = max(i.progress, r)
}

// replace applies a list.
func (i *informer) replace(entries []*entry, at revision) {
	rewound := at < i.streamed
	if rewound {
		i.streamed, i.progress, i.comparedAt = 0, 0, 0
		clear(i.overlay)
		for _, sub := range i.subscriptions.all() {
			sub.receivedUpTo = 0
			clear(sub.removedAt)
		}
	}
	i.advanceTo(at)
	i.listed = true

	// The store is complete before any binding hears of it, since they look into it.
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
		c.initial, c.rewound = !i.synced, rewound
		i.dispatch(c)
	}
	i.forgetWrites()
}

// apply applies one event.
func (i *informer) apply(c change) {
	if c.old = i.objects.get(c.key); c.new != nil {
		i.objects.set(c.key, c.new)
	} else {
		i.objects.delete(c.key)
	}
	if c.revision <= i.comparedAt {
		i.setOverlay(c.key, c.old, i.comparedAt)
	}
	if o := i.overlay.get(c.key); o != nil && o.revision <= c.revision {
		i.overlay.delete(c.key)
	}
	i.dispatch(c)
}

func (i *informer) dispatch(c change) {
	c.rewound = c.rewound || c.revision == 0
	tell := func(namespace string) {
		for sub := range i.subscriptions[namespace] {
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

// await is kind.await for as long as the informer can make progress.
func (i *informer) await(ctx context.Context, done func() bool) error {
	return i.kind.await(ctx, func() (bool, error) {
		if i.stopped {
			return false, ErrStopped
		}
		return done(), i.refusal()
	})
}
