package informers

import "k8s.io/apimachinery/pkg/types"

// An overlayEntry is an object's state at a revision that its informer has yet to reach, such as
// the result of a write. Readers see it in place of the informer's own state. Handlers do not: they
// get the change from the watch, in order with the others.
type overlayEntry struct {
	entry    *entry // nil if the object is deleted, or outside the informer's filter
	revision revision
}

// setOverlay records an object's state at a revision, unless a state as new is already known.
func (i *informer) setOverlay(key types.NamespacedName, e *entry, at revision) {
	if o := i.overlay.get(key); !i.canForget(key, at) && (o == nil || at > o.revision) {
		i.overlay.set(key, &overlayEntry{e, at})
	}
}

// canForget reports whether readers see a write at this revision with no record of it. That takes
// more than the informer's progress: during a pending removal, a selection keeps a state that may
// be older than the write, although the informer has dropped it.
func (i *informer) canForget(key types.NamespacedName, at revision) bool {
	return at <= i.progress && !i.kind.removalPendingSince(key, at)
}

// overlayFor returns an object's overlay entry, or nil if it has none that is ahead of the
// informer.
func (i *informer) overlayFor(key types.NamespacedName) *overlayEntry {
	if o := i.overlay.get(key); o != nil && o.revision > i.progress {
		return o
	}
	return nil
}

// entryForRead returns the newest state of an object that the informer knows of, or nil.
func (i *informer) entryForRead(key types.NamespacedName) *entry {
	if o := i.overlayFor(key); o != nil {
		return o.entry
	}
	return i.objects.get(key)
}

// trimOverlay drops the overlay entries up to a revision.
func (i *informer) trimOverlay(upTo revision) {
	for key, o := range i.overlay.in("") {
		if o.revision <= upTo {
			i.overlay.delete(key)
		}
	}
}
