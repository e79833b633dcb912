package informers

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
)

// After a restore of etcd the server gives out revisions a second time. An informer whose watch has
// not noticed would take a new write for one that it has long since applied. So a write whose
// revision had been seen before it was sent is compared with what the informer holds.

// A Mark is the highest revision that a pool had seen at some moment.
type Mark struct{ revision revision }

// Mark returns the value for the field Began of a write that is about to be sent.
func (p *Pool) Mark() Mark { return Mark{revision(p.highest.Load())} }

// A highestRevision only grows.
type highestRevision struct{ atomic.Uint64 }

func (h *highestRevision) raise(to revision) {
	for old := h.Load(); uint64(to) > old && !h.CompareAndSwap(old, uint64(to)); {
		old = h.Load()
	}
}

// knownUpTo returns the revision as of which the informer knows an object's state.
func (i *informer) knownUpTo(key types.NamespacedName) revision {
	if o := i.overlayFor(key); o != nil {
		return o.revision
	}
	return i.progress
}

// contradicts reports whether the informer has passed a write's revision, and yet does not have its
// result. outside says that the informer's filter does not match the result.
func (i *informer) contradicts(w Write, at revision, outside bool) bool {
	if at == 0 || at > w.Began.revision || at > i.knownUpTo(w.Key) {
		return false
	}
	held := i.entryForRead(w.Key)
	if outside {
		return held != nil
	}
	return held == nil || held.revision != at || held.metadata.GetUID() != w.Result.GetUID()
}

// hasMissed reports whether a state that was current at listedAt is one that the watch should have
// delivered, and has not.
func (i *informer) hasMissed(e *entry, listedAt revision) bool {
	if e == nil || e.revision == 0 || e.revision > i.streamed || listedAt < i.streamed {
		return false
	}
	held := i.objects.get(e.key())
	return held == nil || held.revision != e.revision
}

// noteRestore makes the informer list again, and readers wait for that. A custom informer cannot be
// made to.
func (i *informer) noteRestore() {
	if !i.restored && i.kind.pool.options.NewInformer == nil {
		i.restored = true
		i.relist()
	}
}

// forgetRevisions drops every revision from before a restore. An overlay entry may be from before or
// after it, so readers have to look those objects up.
func (i *informer) forgetRevisions() {
	i.streamed, i.progress, i.comparedAt, i.restored = 0, 0, 0, false
	for key := range i.overlay.in("") {
		i.addUnknownWrite(key, 0)
	}
	clear(i.overlay)
	for _, sub := range i.subscriptions.all() {
		sub.receivedUpTo = 0
		clear(sub.removedAt)
	}
}
