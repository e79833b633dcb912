package informers

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// maxLookUps is how many objects a read looks up one by one in one informer. With more unknown
// writes than that, it waits for the whole informer to catch up.
const maxLookUps = 64

// An unknownWrite stands for one or more writes to one key whose outcome is not known, such as a
// delete or a request that got no answer. Before a read can answer for that key, it has to ask the
// server.
type unknownWrite struct {
	first, last writeNumber // the oldest and the newest of the writes
	// revision is the highest revision among the writes, or 0 if that of any is unknown.
	revision revision
}

// addUnknownWrite records that the outcome of the kind's latest write is unknown. at is the write's
// revision, or 0.
func (i *informer) addUnknownWrite(key types.NamespacedName, at revision) {
	u := i.unknownWrites.get(key)
	if u == nil || i.hasPassed(key, u) {
		u = &unknownWrite{first: i.kind.lastWrite, revision: at}
		i.unknownWrites.set(key, u)
	}
	if u.last = i.kind.lastWrite; at == 0 || u.revision == 0 {
		u.revision = 0
	} else {
		u.revision = max(u.revision, at)
	}
}

// doubtSkippedWrites is called when the subscription skips from one informer's state to the present
// state of another, or of the same one after a relist. skipped is the first revision that it misses.
// An object that was written in between and has changed again may be in another term by now, whose
// informer lags. Readers would find it in neither term, so they have to look it up. With a pending
// removal there is no need, since that keeps the write's result.
func (sub *subscription) doubtSkippedWrites(from, to *informer, skipped revision) {
	s := sub.selection
	for key, o := range from.overlay.in(sub.namespace) {
		if o.entry == nil || o.revision < skipped || o.revision > to.progress || s.pendingRemovals[key] != nil {
			continue
		}
		if e := to.objects.get(key); e != nil && e.revision == o.entry.revision {
			continue
		}
		for other := range s.subscriptionsIn(key.Namespace) {
			if i := other.source; other != sub && i != nil && i.progress < to.progress && other.term.mayHold(key) {
				i.addUnknownWrite(key, to.progress)
			}
		}
	}
}

// hasPassed reports whether the informer is known to have applied the writes, so that there is no
// need to ask.
func (i *informer) hasPassed(key types.NamespacedName, u *unknownWrite) bool {
	return u.revision != 0 && i.canForget(key, u.revision)
}

// markOutcomeKnown notes that the outcome of the writes to a key is known, up to and including one
// of them. Later writes stay unknown.
func (i *informer) markOutcomeKnown(key types.NamespacedName, upTo writeNumber) {
	switch u := i.unknownWrites.get(key); {
	case u == nil:
	case u.last <= upTo:
		i.unknownWrites.delete(key)
	default:
		u.first = max(u.first, upTo+1)
	}
}

// unknownWritesFor returns the keys of the unknown writes that could affect a read, ignoring those
// numbered above upTo. Both in read and in the result, a key with no name stands for a namespace,
// and an empty key for all namespaces.
func (i *informer) unknownWritesFor(read types.NamespacedName, upTo writeNumber) []types.NamespacedName {
	if len(i.unknownWrites) == 0 {
		return nil
	}
	var keys []types.NamespacedName
	add := func(key types.NamespacedName, u *unknownWrite) {
		if u != nil && u.first <= upTo && !i.hasPassed(key, u) {
			keys = append(keys, key)
		}
	}
	add(types.NamespacedName{}, i.unknownWrites.get(types.NamespacedName{}))
	if namespace := (types.NamespacedName{Namespace: read.Namespace}); read.Name != "" {
		add(namespace, i.unknownWrites.get(namespace))
		add(read, i.unknownWrites.get(read))
		return keys
	}
	for key, u := range i.unknownWrites.in(read.Namespace) {
		add(key, u)
	}
	return keys
}

// learnOutcomes finds out what some unknown writes did. It looks each object up, unless there are
// too many or a write was to a collection. Then it waits for the informer to catch up.
func learnOutcomes(ctx context.Context, unknown map[*informer][]types.NamespacedName) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for i, keys := range unknown {
		if len(keys) > maxLookUps || slices.ContainsFunc(keys, func(key types.NamespacedName) bool { return key.Name == "" }) {
			group.Go(func() error { return i.catchUp(ctx) })
			continue
		}
		for _, key := range keys {
			group.Go(func() error { return i.lookUp(ctx, key) })
		}
	}
	return group.Wait()
}

// lookUp asks the server for one object, with the informer's filter and form, and puts the answer
// in the overlay. It lists, because a list has a revision even when the object is gone.
func (i *informer) lookUp(ctx context.Context, key types.NamespacedName) error {
	i.kind.mu.RLock()
	lastWrite, known := i.kind.lastWrite, i.knownUpTo(key)
	i.kind.mu.RUnlock()

	list, err := i.objectsAt.list(ctx, narrowTo(i.term.Filter, key), metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		// The watch has outlived its grant. End it, so that other identities get their own informers.
		i.update(func() { i.relist() })
	}
	if err != nil {
		return fmt.Errorf("reading back %s %s after a write: %w", i.kind.gvk.Kind, key, err)
	}
	var e *entry
	err = meta.EachListItem(list, func(object runtime.Object) (err error) {
		e, err = newEntry(object, i.term.form, i.term.Policy.Transform)
		return err
	})
	if err == nil {
		i.update(func() {
			at := revisionOf(list)
			if at != 0 && at < known || i.hasMissed(e, at) {
				i.noteRestore()
			}
			i.setOverlay(key, e, at)
			i.markOutcomeKnown(key, lastWrite)
		})
	}
	return err
}
