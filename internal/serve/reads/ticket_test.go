package reads

import (
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// expectRedeemed takes a sequence of 0 for a refusal.
func expectRedeemed(t *testing.T, issued *tickets, want uint64) {
	t.Helper()
	if got, err := issued.redeem(ticketKey{}); got != want || apierrors.IsResourceExpired(err) != (want == 0) {
		t.Errorf("the watch starts from %d with the error %v, want %d", got, err, want)
	}
}

func TestListsThatLookAlikeEachGetOneWatchFromTheEarliest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issued tickets
		issued.issue(ticketKey{}, 9)
		issued.issue(ticketKey{}, 7)
		issued.issue(ticketKey{}, 8)

		for _, want := range []uint64{7, 7, 7, 0} {
			expectRedeemed(t, &issued, want)
		}
	})
}

func TestListAfterTheLastWatchStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issued tickets
		for _, sequence := range []uint64{7, 9} {
			issued.issue(ticketKey{}, sequence)
			expectRedeemed(t, &issued, sequence)
		}
	})
}

func TestTicketExpiresAfterItsLatestList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var issued tickets
		for range 2 {
			issued.issue(ticketKey{}, 7)
			time.Sleep(ticketLifetime - time.Second)
		}
		expectRedeemed(t, &issued, 7)

		time.Sleep(2 * time.Second)
		expectRedeemed(t, &issued, 0)
		if len(issued.byKey) > 0 {
			t.Error("an expired ticket is still kept")
		}
	})
}
