package budget

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const mib = 1 << 20

// A fixture is a running budget of 100 MiB, beside what is stored, that notes whom it drops.
type fixture struct {
	*Budget
	mu      sync.Mutex
	dropped []string
}

func start(t *testing.T, stored int64) *fixture {
	f := &fixture{Budget: New(100*mib, "--memory-limit")}
	go f.Run(t.Context(), func() int64 { return stored })
	settle()
	return f
}

func settle() {
	time.Sleep(grace + measureInterval)
	synctest.Wait()
}

func (f *fixture) claim(caller string) *Claim {
	c := f.NewClaim(func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.dropped = append(f.dropped, caller)
	})
	c.Caller = caller
	return c
}

func (f *fixture) expect(t *testing.T, backlog int64, dropped ...string) {
	t.Helper()
	settle()
	f.mu.Lock()
	defer f.mu.Unlock()
	if got := f.Stats().Backlog; got != backlog || !slices.Equal(f.dropped, dropped) {
		t.Errorf("the backlog is %d after dropping %q, want %d after %q", got, f.dropped, backlog, dropped)
	}
}

// takeAll returns how many MiB a claim can take.
func takeAll(c *Claim) (n int) {
	for c.Take(mib) == nil {
		n++
	}
	return n
}

func TestNoCallerTakesMoreThanItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 20*mib)
		first := f.claim("a")
		got := []int{takeAll(first), takeAll(f.claim("a")), takeAll(f.claim("b")), takeAll(f.claim("c"))}
		if want := []int{40, 0, 20, 10}; !slices.Equal(got, want) {
			t.Errorf("took %v MiB, want %v", got, want)
		}

		err := first.Take(mib)
		if seconds, _ := apierrors.SuggestsClientDelay(err); !apierrors.IsTooManyRequests(err) || seconds == 0 || !strings.Contains(err.Error(), "--memory-limit") {
			t.Errorf("got %v, want a 429 that has a Retry-After and names the limit", err)
		}

		first.Close()
		first.Give(mib)
		if got := f.Stats().Taken; got != 30*mib {
			t.Errorf("%d bytes are taken, want only those of the other callers", got)
		}
	})
}

func TestSpareMemoryRunsOutFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 20*mib)
		a, b := f.claim("a"), f.claim("b")
		if !a.TakeSpare(10*mib) || b.TakeSpare(mib) || b.Take(mib) != nil {
			t.Error("want an eighth of the room to spare, and the rest for what is needed")
		}
		if a.GiveSpare(mib); !b.TakeSpare(mib) {
			t.Error("spare memory that was given back cannot be taken")
		}
		if a.Close(); !b.TakeSpare(9 * mib) {
			t.Error("a closed claim has kept its spare memory")
		}
	})
}

func TestBacklogOfAClientThatKeepsUpDoesNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 0)
		backlog := f.claim("a").NewBacklog()
		for range 10 {
			backlog.Hold(500 * mib)
			time.Sleep(grace - time.Millisecond)
			backlog.Clear()
		}
		f.expect(t, 0)
	})
}

func TestWorstBacklogIsDroppedBeyondAQuarterOfTheRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 0)
		f.claim("small").NewBacklog().Hold(5 * mib)
		growing := f.claim("growing").NewBacklog()
		growing.Hold(20 * mib)
		f.expect(t, 25*mib)

		growing.Hold(21 * mib)
		f.expect(t, 5*mib, "growing")
	})
}

func TestCallerWithManyBacklogsLosesSomeFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 0)
		f.claim("one").NewBacklog().Hold(5 * mib)
		for range 22 {
			f.claim("many").NewBacklog().Hold(mib)
		}
		f.expect(t, 25*mib, "many", "many")
	})
}

func TestSharedObjectCountsOnceUntilItsLastHolderIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, 0)
		small, large := make([]byte, mib), make([]byte, 30*mib)
		for range 100 {
			f.claim("a").NewBacklog().Hold(0, small)
		}
		f.expect(t, mib)

		for range 3 {
			f.claim("b").NewBacklog().Hold(0, large)
		}
		f.expect(t, mib, "b", "b", "b")
	})
}
