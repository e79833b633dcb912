package collector

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

func isClosed(c <-chan struct{}) bool {
	synctest.Wait()
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestKeyAddedWhileInProgressGetsOneMoreTurnAfterwards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, key, finish := newQueue(4), ownership.Key{Resource: &catalog.Resource{}, UID: "a"}, make(chan struct{})
		var turns atomic.Int64
		q.start(func(ownership.Key) {
			turns.Add(1)
			<-finish
		})
		defer q.stop()

		q.add(key)
		synctest.Wait()
		q.add(key, key)
		idle := q.idle()
		if isClosed(idle) || turns.Load() != 1 {
			t.Errorf("%d turns have begun and idle is %t, want 1 and false", turns.Load(), isClosed(idle))
		}
		close(finish)
		if !isClosed(idle) || turns.Load() != 2 {
			t.Errorf("%d turns have begun and idle is %t, want 2 and true", turns.Load(), isClosed(idle))
		}
	})
}

func TestQueueIsNotIdleUntilReservedKeysAreDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, finish := newQueue(1), make(chan struct{})
		q.start(func(ownership.Key) { <-finish })
		defer q.stop()

		add, idle := q.reserve(), q.idle()
		whileReserved := isClosed(idle)
		add(ownership.Key{UID: "a"})
		whileInProgress := isClosed(idle)
		close(finish)
		if whileReserved || whileInProgress || !isClosed(idle) {
			t.Errorf("idle was %t, %t and %t, want true only at the end", whileReserved, whileInProgress, isClosed(idle))
		}
	})
}
