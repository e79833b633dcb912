package node

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// numbering returns a call that takes a second and returns its number.
func numbering() func() (int, error) {
	calls := 0
	return func() (int, error) {
		time.Sleep(time.Second)
		calls++
		return calls, nil
	}
}

func TestReadersShareOnlyACallThatWasSentAfterTheyArrived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared sharedCall[int]
		var readers sync.WaitGroup
		send, start := numbering(), time.Now()
		arrivals := []int{0, 100, 900, 1500, 4000}
		got := make([]int, len(arrivals)+1)
		for i, ms := range arrivals {
			readers.Go(func() {
				time.Sleep(time.Duration(ms) * time.Millisecond)
				got[i], _ = shared.do(t.Context(), time.Now(), send)
			})
		}
		readers.Wait()
		got[len(arrivals)], _ = shared.do(t.Context(), start, send) // it arrived long ago, and asks only now

		if want := []int{1, 2, 2, 3, 4, 4}; !slices.Equal(got, want) {
			t.Errorf("the readers got the calls %v, want %v", got, want)
		}
	})
}

func TestReaderWhoGivesUpLeavesTheCallToTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared sharedCall[int]
		send, arrived := numbering(), time.Now().Add(-time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()

		if _, err := shared.do(ctx, arrived, send); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("the impatient reader got %v, want 503", err)
		}
		if got, err := shared.do(t.Context(), arrived, send); got != 1 || err != nil {
			t.Errorf("the other got call %d, %v", got, err)
		}
	})
}
