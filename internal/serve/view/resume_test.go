package view

import (
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// expectStart takes a position of 0 for a refusal.
func expectStart(t *testing.T, lists *recentLists, want uint64) {
	t.Helper()
	if got, err := lists.take(listKey{}, ""); got != want || apierrors.IsResourceExpired(err) != (want == 0) {
		t.Errorf("the watch starts from %d with the error %v, want %d", got, err, want)
	}
}

func TestListsThatLookAlikeEachGetOneWatchFromTheEarliest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists recentLists
		lists.add(listKey{}, 9)
		lists.add(listKey{}, 7)
		lists.add(listKey{}, 8)

		for _, want := range []uint64{7, 7, 7, 0} {
			expectStart(t, &lists, want)
		}
	})
}

func TestListAfterTheLastWatchStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists recentLists
		for _, position := range []uint64{7, 9} {
			lists.add(listKey{}, position)
			expectStart(t, &lists, position)
		}
	})
}

func TestListsExpireAfterTheLatestOfThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lists recentLists
		for range 2 {
			lists.add(listKey{}, 7)
			time.Sleep(listLifetime - time.Second)
		}
		expectStart(t, &lists, 7)

		time.Sleep(2 * time.Second)
		expectStart(t, &lists, 0)
		if len(lists.byKey) > 0 {
			t.Error("an expired list is still kept")
		}
	})
}
