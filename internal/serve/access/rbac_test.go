package access

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestChangeToRBACEndsAnOpenWatchAtOnce(t *testing.T) {
	for name, revoke := range map[string]func(*fixture){
		"binding deleted": func(x *fixture) { x.Delete(readerBinding("readers")) },
		"subject removed": func(x *fixture) { x.Put(readerBinding("readers", "ops")) },
		"role deleted":    func(x *fixture) { x.Delete(readerRole(nil)) },
		"rule removed":    func(x *fixture) { x.Put(readerRole(nil)) },
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(t *testing.T, x *fixture) {
				var woken atomic.Bool
				open, err := x.authorize(get("alice", allSecrets+"?watch=true"), func() { woken.Store(true) })
				x.must(err)
				x.expectList("alice", http.StatusOK)
				fake.Pass(0)
				woken.Store(false)

				x.Deny()
				revoke(x)
				fake.Pass(0)

				x.expectHolder(open, "Forbidden")
				x.expectList("alice", http.StatusForbidden)
				if revoked := x.c.Stats().Revoked; !woken.Load() || revoked != 1 {
					t.Errorf("woken is %v and %d leases count as revoked", woken.Load(), revoked)
				}
			})
		})
	}
}

func TestChangeThatTakesNothingFromACallerCostsNoReview(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))

		x.Put(readerBinding("others", "ops"), readerBinding("readers", "dev"), readerRole(append(readSecrets, readSecrets...)))
		x.Delete(readerBinding("others"))
		fake.Pass(2 * authorizerLag)

		x.expectHolder(open, everything)
		x.expectReviews(1, 1)
	})
}

func TestBindingDeletedInAGapOfTheWatchIsNoticed(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))

		x.EndWatches(proxy.Any, io.EOF)
		x.Deny()
		x.Delete(readerBinding("readers"))
		fake.Pass(time.Second)

		x.expectHolder(open, "Forbidden")
	})
}

func TestAuthorizerThatNamesARemovedBindingIsAskedUntilItAgreesOrNamesAnother(t *testing.T) {
	for name, test := range map[string]struct {
		catchUp func(*fixture)
		holder  string
		code    int
	}{
		"it agrees":               {func(x *fixture) { x.Deny() }, "Forbidden", http.StatusForbidden},
		"it names another ground": {func(x *fixture) { x.Allow("a webhook says so") }, everything, http.StatusOK},
		"the binding is put back": {func(x *fixture) { x.Put(readerBinding("readers", "dev")) }, everything, http.StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(t *testing.T, x *fixture) {
				open := x.hold(get("alice", allSecrets))

				x.Delete(readerBinding("readers"))
				for range 10 {
					fake.Pass(time.Second)
					x.expectHolder(open, nothing)
				}
				if n := x.Count(fake.IsAccessReview); n < 10 || n > 25 {
					t.Errorf("there were %d reviews in 10 s, want about two a second", n)
				}
				x.expectList("alice", http.StatusServiceUnavailable)
				x.expect(get("alice", allSecrets+"?labelSelector=never-asked"), http.StatusServiceUnavailable)

				test.catchUp(x)
				fake.Pass(reviewRetryInterval)
				x.expectHolder(open, test.holder)
				x.expectList("alice", test.code)
			})
		})
	}
}

func TestAuthorizerThatNeverAgreesEndsTheWatch(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))
		x.Delete(readerBinding("readers"))
		fake.Pass(outageGrace + time.Second)
		x.expectHolder(open, "Service Unavailable")
	})
}

func TestOutageDoesNotBringARemovedGrantBack(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))
		x.Delete(readerBinding("readers"))
		fake.Pass(time.Second)

		comeBack := x.GoAway()
		fake.Pass(3 * time.Second)
		x.expectHolder(open, nothing)
		x.expectList("alice", http.StatusServiceUnavailable)

		x.Put(readerBinding("readers", "dev"))
		comeBack()
		fake.Pass(3 * time.Second)
		x.expectHolder(open, everything)
	})
}

func TestSecondBindingKeepsAWatchOpen(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.Put(readerBinding("second", "dev"))
		open := x.hold(get("alice", allSecrets))

		x.Delete(readerBinding("readers")) // which the authorizer goes on naming
		fake.Pass(2 * authorizerLag)

		x.expectHolder(open, everything)
	})
}

func TestAnswerToAReviewThatARevocationOvertookIsNotUsed(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.Allow("no binding is named, so only the timing shows that this is stale")
		x.Rewrite = func(r *http.Request, body []byte) []byte {
			if fake.IsAccessReview(r) && x.Count(fake.IsAccessReview) == 1 {
				x.Deny()
				x.Delete(readerBinding("readers"))
				time.Sleep(time.Millisecond)
			}
			return body
		}
		x.expectList("alice", http.StatusForbidden)
	})
}
