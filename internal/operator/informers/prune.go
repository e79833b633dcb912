package informers

import (
	"context"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const pruneInterval = time.Minute

// keepTidy frees what is kept only until the informer has come further. Where no bookmark
// takes it further, or a write's revision is unknown, it has to catch up for that.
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
