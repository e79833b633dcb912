package informers

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A guest reaches the fake server while it has a grant.
type guest struct {
	server           *fakeServer
	granted, unheard atomic.Bool // unheard makes its reviews fail
}

func (g *guest) RoundTrip(r *http.Request) (*http.Response, error) {
	switch isReview := strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews"); {
	case isReview && g.unheard.Load():
		return respondWithError(errUnavailable)
	case isReview:
		return respond(http.StatusCreated, authorizationv1.SelfSubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
			Status:   authorizationv1.SubjectAccessReviewStatus{Allowed: g.granted.Load()},
		})
	case g.granted.Load():
		return g.server.RoundTrip(r)
	default:
		return respondWithError(errForbidden)
	}
}

func (f *fixture) useAsGuest(g *guest, filter string) *user {
	f.t.Helper()
	identity, err := f.pool.NewIdentity(f.pool.options.Config, &http.Client{Transport: g})
	if err != nil {
		f.t.Fatalf("NewIdentity: %v", err)
	}
	return f.useWant(Want{Kind: secretKind, Identity: identity, Terms: termsOf(plainPolicy, filter)})
}

func TestIdentitySharesAnInformerOnlyWhileItIsAllowed(t *testing.T) {
	for _, filter := range []string{"all", "tier=web"} {
		withPool(t, func(t *testing.T, f *fixture) {
			a, g := f.put("a", "tier=web"), &guest{server: f.fakeServer}
			f.use("all")
			u := f.useAsGuest(g, filter)
			wantForbidden := func() {
				t.Helper()
				if _, err := u.Get(t.Context(), keyNamed("a"), false); !apierrors.IsForbidden(err) {
					t.Fatalf("got %v, want Forbidden", err)
				}
				u.wantEvents()
			}
			grant := func(granted bool) {
				g.granted.Store(granted)
				advance(2 * longEnough)
			}
			wantForbidden()

			grant(true)
			u.wantEvents(added(a))
			f.wantWatches("all")

			grant(false)
			b := f.put("b", "tier=web")
			wantForbidden()

			grant(true)
			u.wantEvents(added(b))
			f.wantWatches("all")

			g.unheard.Store(true)
			grant(false)
			u.wantObjects(a, b)
			advance(reviewGrace)
			wantForbidden()
		})
	}
}

func TestUserLeavesAnotherIdentitysInformerThatHasLostItsGrant(t *testing.T) {
	withPool(t, func(t *testing.T, f *fixture) {
		lender, borrower := &guest{server: f.fakeServer}, &guest{server: f.fakeServer}
		lender.granted.Store(true)
		borrower.granted.Store(true)
		f.useAsGuest(lender, "all")
		u := f.useAsGuest(borrower, "tier=web")
		advance(longEnough)
		f.wantWatches("all")

		lender.granted.Store(false)
		a := f.put("a", "tier=web")
		f.wroteWithNoResult("a")
		if _, err := u.Get(t.Context(), keyNamed("a"), false); !apierrors.IsForbidden(err) {
			t.Fatalf("the look-up with the lender's identity: %v", err)
		}
		advance(longEnough)
		f.wantWatches("tier=web")
		u.wantObjects(a)
	})
}
