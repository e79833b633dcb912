package informers

import "k8s.io/apimachinery/pkg/types"

// An assumption is an object's state at a revision that its informer has yet to reach.
// Readers see it. Handlers do not: they hear of the change from the stream, in its turn.
type overlayEntry struct {
	entry    *entry // nil if the informer does not select it then
	revision revision
}

func (i *informer) setOverlay(key types.NamespacedName, e *entry, at revision) {
	if o := i.overlay.get(key); at > i.progress && (o == nil || at > o.revision) {
		i.overlay.set(key, &overlayEntry{e, at})
	}
}

// assumed returns what is known of an object beyond the stream, or nil.
func (i *informer) overlayFor(key types.NamespacedName) *overlayEntry {
	if o := i.overlay.get(key); o != nil && o.revision > i.progress {
		return o
	}
	return nil
}

func (i *informer) trimOverlay(upTo revision) {
	for key, o := range i.overlay.in("") {
		if o.revision <= upTo {
			i.overlay.delete(key)
		}
	}
}
