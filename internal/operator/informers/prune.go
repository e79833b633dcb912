package informers

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const pruneInterval = time.Minute

// pruneLoop frees, once every pruneInterval, the records that are needed only while the informer is
// behind: overlay entries, unknown writes and the subscriptions' removedAt. Some would never go by
// themselves, because no bookmark arrives or a write's revision is unknown. For those it makes the
// informer catch up.
func (i *informer) pruneLoop(ctx context.Context) {
	var progress revision
	for sleep(ctx, pruneInterval) {
		var waiting bool
		i.update(func() {
			i.forgetWrites()
			stalled := i.progress == progress
			progress = i.progress
			waiting = len(i.unknownWrites) > 0 || stalled && len(i.overlay) > 0
			for _, sub := range i.subscriptions.all() {
				maps.DeleteFunc(sub.removedAt, func(_ types.NamespacedName, r revision) bool { return r <= sub.source.completeUpTo() })
				waiting = waiting || stalled && len(sub.removedAt) > 0
			}
			waiting = waiting && i.usable()
		})
		if waiting {
			attempt, cancel := context.WithTimeout(ctx, pruneInterval)
			_ = i.catchUp(attempt) // the next round tries again
			cancel()
		}
	}
}
