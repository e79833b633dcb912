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

func countRetries(t *testing.T) (*setbacks, *atomic.Int64) {
	q, retries := newQueue(1), &atomic.Int64{}
	q.start(func(ownership.Key) { retries.Add(1) })
	t.Cleanup(q.stop)
	return newSetbacks(q), retries
}

func TestUnresolvedOwnersAreToldOnceAKindAndRetriedOnlyOnAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, retries := countRetries(t)
		s.note(ownership.Key{UID: "a"}, errNotYet, 0)
		told := 0
		for uid, kind := range map[types.UID]string{"a": "Secret", "b": "Secret", "c": "Widget"} {
			if s.note(ownership.Key{UID: uid}, &setback{errors.New(string(uid)), Unresolved, kind}, 0) {
				told++
			}
		}
		time.Sleep(time.Hour)
		unprompted := retries.Load()
		s.retryAll()
		synctest.Wait()
		if told != 2 || unprompted != 0 || retries.Load() != 3 {
			t.Errorf("told of %d, and retried %d and then %d, want 2, 0 and 3", told, unprompted, retries.Load())
		}
	})
}

// Settled relies on this: the queue is not idle while such an attempt is due.
func TestRetryAllReachesAnAttemptThatIsUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, retries := countRetries(t)
		epoch := s.epoch.Load()
		s.retryAll()
		s.note(ownership.Key{UID: "a"}, errNotYet, epoch)
		if <-s.queue.idle(); retries.Load() != 1 {
			t.Errorf("the queue was idle after %d retries, want 1", retries.Load())
		}
	})
}
