package collector

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

func countRetries(t *testing.T) (*retryTracker, *atomic.Int64) {
	q, retries := newQueue(1), &atomic.Int64{}
	q.start(func(ownership.Key) { retries.Add(1) })
	t.Cleanup(q.stop)
	return newRetryTracker(q), retries
}

func TestUnresolvedOwnersAreLoggedOncePerKindAndRetriedOnlyOnAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, retries := countRetries(t)
		tracker.record(ownership.Key{UID: "a"}, errOwnerNotSeenYet, 0)
		logged := 0
		for uid, kind := range map[types.UID]string{"a": "Secret", "b": "Secret", "c": "Widget"} {
			if tracker.record(ownership.Key{UID: uid}, &retryError{errors.New(string(uid)), Unresolved, kind}, 0) {
				logged++
			}
		}
		time.Sleep(time.Hour)
		unprompted := retries.Load()
		tracker.retryAll()
		synctest.Wait()
		if logged != 2 || unprompted != 0 || retries.Load() != 3 {
			t.Errorf("logged %d, and retried %d and then %d, want 2, 0 and 3", logged, unprompted, retries.Load())
		}
	})
}

// Settled calls retryAll and then waits for the queue to be idle. It would return too early if an
// attempt that began before the call, and failed after it, were left to its timer.
func TestRetryAllReachesAnAttemptThatIsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tracker, retries := countRetries(t)
		epoch := tracker.epoch.Load()
		tracker.retryAll()
		tracker.record(ownership.Key{UID: "a"}, errOwnerNotSeenYet, epoch)
		if <-tracker.queue.idle(); retries.Load() != 1 {
			t.Errorf("the queue was idle after %d retries, want 1", retries.Load())
		}
	})
}
