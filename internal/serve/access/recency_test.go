package access

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestRequestsShareADecisionForFiveSeconds(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.Allow("a webhook says so")
		for range 5 {
			x.expectList("alice", http.StatusOK)
			fake.Pass(time.Second)
		}
		x.expectReviews(1, 1)

		fake.Pass(time.Millisecond)
		x.expectList("alice", http.StatusOK)
		x.expectReviews(2, 2)
	})
}

func TestWatchedGrantAndTokenCostNoReviewUntilTheLeaseLapses(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		token := x.podToken(nil)
		for range 8 {
			x.expectList(token, http.StatusOK)
			fake.Pass(10 * time.Second)
		}
		x.expectReviews(1, 1)

		fake.Pass(reauthorizeAfter - 79*time.Second)
		x.expectList(token, http.StatusOK)
		x.expectReviews(2, 2)
	})
}

func TestGrantThatCouldBeReversedUnseenIsAskedAboutAgain(t *testing.T) {
	for name, prepare := range map[string]func(*fake.Server, *Options){
		"another authorizer allowed it": func(s *fake.Server, _ *Options) { s.Allow("a webhook says so") },
		"a webhook may overrule RBAC":   func(s *fake.Server, _ *Options) { s.AddWebhookAuthorizer() },
		"the authorizers are unknown":   func(s *fake.Server, _ *Options) { s.Refuse(proxy.PathHas("selfsubjectrules"), fake.ErrForbidden) },
		"one RBAC resource is hidden":   func(s *fake.Server, _ *Options) { s.Refuse(proxy.PathHas("/rolebindings"), fake.ErrForbidden) },
		"RBAC is not followed":          func(_ *fake.Server, o *Options) { o.IgnoreRBAC = true },
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				token := x.podToken(nil)
				x.expectList(token, http.StatusOK)
				x.Deny()
				fake.Pass(4 * time.Second)
				x.expectList(token, http.StatusOK)
				fake.Pass(tooOld - 4*time.Second)
				x.expectList(token, http.StatusForbidden)
			}, prepare)
		})
	}
}

func TestWebhookThatIsAddedLaterEndsTheTrustInEarlierDecisions(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		token := x.podToken(nil)
		x.expectList(token, http.StatusOK)

		x.AddWebhookAuthorizer()
		x.Deny()
		fake.Pass(authorizersInterval)

		x.expectList(token, http.StatusForbidden)
	})
}

func TestGapInTheWatchOfRBACCostsOneReviewOfEach(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		token := x.podToken(nil)
		x.expectList(token, http.StatusOK)

		x.EndWatches(proxy.PathHas("/clusterroles"), io.EOF)
		for range 3 {
			fake.Pass(tooOld)
			x.expectList(token, http.StatusOK)
		}
		x.expectReviews(2, 2)
	})
}

func TestGrantByABindingNeverSeenIsBelievedForASecond(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.SetToken("bob", fake.User("bob", "ops"))
		x.Allow(fake.ByBinding("created-and-deleted-unseen"))
		open := x.hold(get("bob", allSecrets))
		x.expectHolder(open, everything)

		x.Deny()
		fake.Pass(time.Second + time.Millisecond)

		x.expectHolder(open, nothing)
		x.expectList("bob", http.StatusForbidden)
	})
}

func TestNewBindingIsTrustedOnceItHasBeenSeen(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.SetToken("bob", fake.User("bob", "ops"))
		x.Allow(fake.ByBinding("new"))
		x.expectList("bob", http.StatusOK)

		x.Put(readerBinding("new", "ops"))
		for range 2 {
			fake.Pass(tooOld)
			x.expectList("bob", http.StatusOK)
		}
		x.expectReviews(3, 2)
	})
}
