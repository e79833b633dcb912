package access

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func watchOfName(namespace, name string) *http.Request {
	return get("alice", fmt.Sprintf("/api/v1/namespaces/%s/secrets?watch=true&fieldSelector=metadata.name=%s", namespace, name))
}

// holdNames holds the watches of the Secrets s0, s1 and so on, in each namespace.
func (x *fixture) holdNames(n int, namespaces ...string) (leases []*Lease) {
	for _, namespace := range namespaces {
		for i := range n {
			leases = append(leases, x.hold(watchOfName(namespace, fmt.Sprint("s", i))))
		}
	}
	return leases
}

func withWebhook(s *fake.Server, _ *Options) { s.AddWebhookAuthorizer() }

func TestManyNamesCostAReviewForEachGrant(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		leases := x.holdNames(50, "a", "b", "c")
		x.expect(get("alice", allSecrets+"?watch=true&labelSelector=a"), http.StatusOK)
		x.expectReviews(1, 3) // of the first name, of its namespace, and of all

		x.Deny()
		x.Delete(readerBinding("readers"))
		fake.Pass(2 * authorizerLag)

		for _, l := range leases {
			x.expectHolder(l, "Forbidden")
		}
		x.expectReviews(1, 6)
		if _, err := leases[149].ConfirmedUntil(); !strings.Contains(err.Error(), `"s49" is forbidden`) || !strings.Contains(err.Error(), `namespace "c"`) {
			t.Errorf("the refusal is %q, which is not about the watch's own request", err)
		}
	})
}

func TestWideLeaseServesOnlyItsCallerVerbResourceAndNamespace(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.SetToken("bob", fake.User("bob", "dev"))
		x.holdNames(2, "a")
		x.Deny()

		x.expect(watchOfName("a", "other"), http.StatusOK)
		for _, r := range []*http.Request{
			watchOfName("b", "s0"), get("bob", "/api/v1/namespaces/a/secrets?watch=true"), get("alice", allSecrets+"?watch=true"),
			get("alice", "/api/v1/namespaces/a/secrets"), get("alice", "/api/v1/namespaces/a/secrets/s0"), get("alice", "/api/v1/namespaces/a/pods?watch=true"),
		} {
			x.expect(r, http.StatusForbidden)
		}
	})
}

func TestCallerWithGrantsByNameIsSeldomAskedAboutTheRest(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return strings.HasPrefix(a.Name, "s") })
		x.holdNames(10, "a")
		x.expect(watchOfName("a", "other"), http.StatusForbidden)
		x.expectReviews(1, 11+1)

		x.Allow("")
		fake.Pass(wideRetryInterval + time.Second)
		x.holdNames(10, "a", "a")
		x.expect(watchOfName("a", "other"), http.StatusOK)
		x.expect(watchOfName("a", "yet-another"), http.StatusOK)
		x.expectReviews(2, 12+10+1)
	})
}

func TestWatchWithAGrantOfItsOwnOutlastsTheWideOne(t *testing.T) {
	byName := readerRole([]rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"watch"}, ResourceNames: []string{"s2"}}})
	for name, test := range map[string]struct {
		prepare func(*fake.Server, *Options)
		revoke  func(*fixture)
	}{
		"by RBAC":      {func(*fake.Server, *Options) {}, func(x *fixture) { x.Put(byName) }},
		"by a webhook": {withWebhook, func(x *fixture) { x.Delete(readerBinding("readers")) }},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				leases := x.holdNames(4, "a", "b")
				x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Name == "s2" })
				test.revoke(x)

				for range 2 { // from all namespaces to one, and from there to the name
					fake.Pass(0)
					for _, l := range leases {
						if until, _ := l.ConfirmedUntil(); !until.IsZero() && l.asked.name != "s2" {
							t.Errorf("the watch of %s is still confirmed", l.asked.name)
						}
					}
				}
				fake.Pass(0)

				for _, l := range leases {
					if l.asked.name == "s2" {
						x.expectHolder(l, everything)
					} else {
						x.expectHolder(l, "Forbidden")
					}
				}
			}, test.prepare)
		})
	}
}

func TestGetOfOneNameIsNotTakenFromAnAnswerThatNeedNotHoldForIt(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*fake.Server, *Options)
		allowed func(name string) bool
	}{
		"a rule with the empty name": {func(*fake.Server, *Options) {}, func(name string) bool { return name == "" || len(name) == 1 }},
		"a webhook":                  {withWebhook, func(name string) bool { return name != "secret" }},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return test.allowed(a.Name) })
				x.expect(get("alice", "/api/v1/namespaces/a/secrets/a"), http.StatusOK)
				x.expect(get("alice", "/api/v1/namespaces/a/secrets/b"), http.StatusOK)
				x.expect(get("alice", "/api/v1/namespaces/a/secrets/secret"), http.StatusForbidden)
			}, test.prepare)
		})
	}
}

func TestGetsOfManyNamesShareALease(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		for i := range 20 {
			x.expect(get("alice", fmt.Sprint("/api/v1/namespaces/a/secrets/s", i)), http.StatusOK)
		}
		x.expectReviews(1, 2)
	})
}

func TestNarrowedWatchOutlastsAnOutage(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		l := x.holdNames(3, "a")[2]
		x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Name == "s2" })
		x.Put(readerRole([]rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"watch"}, ResourceNames: []string{"s2"}}}))
		fake.Pass(0)
		stop := x.Refuse(fake.IsAccessReview, fake.ErrInternal)
		x.expectHolder(l, nothing)
		fake.Pass(100 * time.Millisecond)
		stop()
		fake.Pass(time.Second)
		l.Renew()
		fake.Pass(0)
		x.expectHolder(l, everything)
	})
}
