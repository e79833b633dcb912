package access

import (
	"net/http"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestLeaseIsNotSharedWithAnotherCallerOrRequest(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.SetToken("bob", fake.User("bob", "dev"))
		const allowed = "/api/v1/namespaces/a/secrets?labelSelector=a"
		x.expect(get("alice", allowed), http.StatusOK)
		x.Deny()

		impersonating := get("alice", allowed)
		impersonating.Header.Set("Impersonate-User", "root")
		for _, r := range []*http.Request{
			get("bob", allowed), get("", allowed), impersonating, get("alice", allowed+"&watch=true"), get("alice", allowed+"b"),
			get("alice", allowed+"&fieldSelector=type=tls"), get("alice", strings.Replace(allowed, "/a/", "/b/", 1)),
		} {
			x.expect(r, http.StatusForbidden)
		}
		x.expect(get("alice", allowed), http.StatusOK)
	})
}

func TestDenialIsNotRemembered(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.Deny()
		x.expectList("alice", http.StatusForbidden)
		x.Allow("")
		x.expectList("alice", http.StatusOK)
	})
}

func TestOpenWatchIsReviewedOnlyOnceItHasLapsedAndHasSomethingToSend(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))
		fake.Pass(reauthorizeAfter - time.Second)
		open.Renew()
		x.expectHolder(open, everything)
		fake.Pass(time.Minute)
		x.expectHolder(open, nothing)
		x.expectReviews(1, 1)

		open.Renew()
		fake.Pass(0)
		x.expectHolder(open, everything)

		x.invalidate("alice")
		fake.Pass(reauthorizeAfter)
		open.Renew()
		fake.Pass(0)
		x.expectHolder(open, "Unauthorized")
	})
}

func TestOutageLeavesACallerWhatItHadUntilTheGraceEnds(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		open := x.hold(get("alice", allSecrets))
		fake.Pass(reauthorizeAfter - time.Second)
		x.GoAway()

		x.expectList("alice", http.StatusOK)
		x.expect(get("alice", "/api/v1/pods"), http.StatusServiceUnavailable)
		x.expectList("unknown", http.StatusServiceUnavailable)

		fake.Pass(outageGrace)
		x.expectList("alice", http.StatusOK)
		x.expectHolder(open, oldChanges)

		fake.Pass(2 * time.Second)
		x.expectHolder(open, nothing)
		x.expectList("alice", http.StatusServiceUnavailable)
	})
}

func TestOldDecisionServesNoNewRequestWhileTheUpstreamIsThere(t *testing.T) {
	for _, status := range []*apierrors.StatusError{fake.ErrInternal, fake.ErrForbidden, fake.ErrOverloaded} {
		for kind, isReview := range map[string]func(*http.Request) bool{"token": fake.IsTokenReview, "access": fake.IsAccessReview} {
			withController(t, func(t *testing.T, x *fixture) {
				x.Allow("a webhook says so")
				open := x.hold(get("alice", allSecrets))
				x.Refuse(isReview, status)
				fake.Pass(tooOld)

				start := time.Now()
				if _, err := x.authorize(get("alice", allSecrets), nil); !IsUndecided(err) || time.Since(start) > 0 {
					t.Errorf("with %s reviews failing with %q, a request got %v after %v; want 429 or 503 at once", kind, status, err, time.Since(start))
				}
				x.expectHolder(open, everything)
			})
		}
	}
}

func TestThrottledReviewAsksTheClientToTryAgain(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.Refuse(fake.IsAccessReview, fake.ErrOverloaded)
		_, err := x.authorize(get("alice", allSecrets), nil)
		if _, retries := apierrors.SuggestsClientDelay(err); !retries || !apierrors.IsTooManyRequests(err) {
			t.Errorf("got %v, want 429 with a Retry-After", err)
		}
	})
}

func TestDenialByAServerThatIsStartingOnlyPausesAWatch(t *testing.T) {
	for name, deny := range map[string]func(*fixture){"token": func(x *fixture) { x.invalidate("alice") }, "access": (*fixture).Deny} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				open := x.hold(get("alice", allSecrets))
				fake.Pass(reauthorizeAfter)
				x.SetReady(false)
				deny(x)
				open.Renew()
				fake.Pass(time.Second)
				x.expectHolder(open, nothing)

				x.SetReady(true)
				x.SetToken("alice", fake.User("alice", "dev"))
				x.Allow("")
				open.Renew()
				fake.Pass(time.Second)
				x.expectHolder(open, everything)
			})
		})
	}
}

func TestOnlyTheClustersDenialIsAuditedAsForbid(t *testing.T) {
	failing := func(authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
		return authorizationv1.SubjectAccessReviewStatus{EvaluationError: "the webhook timed out"}
	}
	for name, test := range map[string]struct {
		prepare  func(*fixture)
		decision string
	}{
		"allowed":               {func(*fixture) {}, "allow"},
		"denied":                {(*fixture).Deny, "forbid"},
		"429":                   {func(x *fixture) { x.Refuse(fake.IsAccessReview, fake.ErrOverloaded) }, ""},
		"503":                   {func(x *fixture) { x.Refuse(fake.IsAccessReview, fake.ErrUnavailable) }, ""},
		"kubefan may not ask":   {func(x *fixture) { x.Refuse(fake.IsAccessReview, fake.ErrForbidden) }, ""},
		"the authorizer failed": {func(x *fixture) { x.SetAuthorizer(failing) }, ""},
	} {
		withController(t, func(t *testing.T, x *fixture) {
			test.prepare(x)
			ctx := audit.WithAuditContext(t.Context())
			_, err := x.authorize(get("alice", allSecrets).WithContext(ctx), nil)

			got, _ := audit.AuditContextFrom(ctx).GetEventAnnotation("authorization.k8s.io/decision")
			if got != test.decision || IsUndecided(err) != (got == "") {
				t.Errorf("%s: %v was audited as %q, want %q", name, err, got, test.decision)
			}
		})
	}
}

func TestLeaseThatNobodyHoldsIsForgotten(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.hold(get("alice", allSecrets+"?watch=true"))
		x.expectList("alice", http.StatusOK)
		x.expect(get("alice", allSecrets+"?fieldSelector=a="+strings.Repeat("b", maxRememberedSize)), http.StatusOK)
		if n := x.c.Stats().Leases; n != 2 {
			t.Errorf("%d leases are kept, want all but the large one", n)
		}

		fake.Pass(reauthorizeAfter + outageGrace + time.Minute)
		if leases, tokens := x.c.Stats().Leases, x.c.tokens.entries.Len(); leases != 1 || tokens != 0 {
			t.Errorf("%d leases and %d tokens are kept, want only the held lease", leases, tokens)
		}
	})
}
