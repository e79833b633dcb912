package informers

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// maxLookUps is how many writes of unknown outcome a read asks about one by one. With
// more, it waits for the informer to catch up.
const maxLookUps = 64

// A doubt stands for writes to one key whose outcome a reader must ask the server for.
type unknownWrite struct {
	first, last writeNumber
	// revision is the newest of theirs, or 0 unless all are known.
	revision revision
}

func (i *informer) addUnknownWrite(key types.NamespacedName, at revision) {
	u := i.unknownWrites.get(key)
	if u == nil || i.hasPassed(u) {
		u = &unknownWrite{first: i.kind.lastWrite, revision: at}
		i.unknownWrites.set(key, u)
	}
	if u.last = i.kind.lastWrite; at == 0 || u.revision == 0 {
		u.revision = 0
	} else {
		u.revision = max(u.revision, at)
	}
}

// dispelled reports whether the stream has come past the writes of a doubt.
func (i *informer) hasPassed(u *unknownWrite) bool {
	return u.revision != 0 && u.revision <= i.progress
}

// resolveDoubt notes that the outcome of a key's writes is known up to one of them.
func (i *informer) markOutcomeKnown(key types.NamespacedName, upTo writeNumber) {
	switch u := i.unknownWrites.get(key); {
	case u == nil:
	case u.last <= upTo:
		i.unknownWrites.delete(key)
	default:
		u.first = max(u.first, upTo+1)
	}
}

// doubtsAbout returns the keys whose writes up to one number a read has to know the outcome of.
// A key with no name stands for all the objects of a namespace.
func (i *informer) unknownWritesFor(read types.NamespacedName, upTo writeNumber) []types.NamespacedName {
	if len(i.unknownWrites) == 0 {
		return nil
	}
	var keys []types.NamespacedName
	add := func(key types.NamespacedName, u *unknownWrite) {
		if u != nil && u.first <= upTo && !i.hasPassed(u) {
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

// lookUp asks the server for one object, just as the informer would get it.
func (i *informer) lookUp(ctx context.Context, key types.NamespacedName) error {
	i.kind.mu.RLock()
	lastWrite := i.kind.lastWrite
	i.kind.mu.RUnlock()

	list, err := i.objectsAt.list(ctx, narrowTo(i.term.Filter, key), metav1.ListOptions{})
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
			i.setOverlay(key, e, revisionOf(list))
			i.markOutcomeKnown(key, lastWrite)
		})
	}
	return err
}
