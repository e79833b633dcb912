package access

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

var (
	account = &corev1.ServiceAccount{ObjectMeta: fake.Meta("agent")}
	pod     = fake.Pod("agent-1", "node-1")
)

func referenceTo(name string) objectReference { return objectReference{name, fake.Meta(name).UID} }

// podToken creates the account and the pod, and returns the pod's token, which lasts an hour.
// change, unless it is nil, edits the claim "kubernetes.io".
func (x *fixture) podToken(change func(map[string]any)) string {
	private := map[string]any{
		"namespace": account.Namespace, "serviceaccount": referenceTo(account.Name), "pod": referenceTo(pod.Name), "node": referenceTo("node-1"),
	}
	if change != nil {
		change(private)
	}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"exp": time.Now().Add(time.Hour).Unix(), "kubernetes.io": private}).SignedString([]byte("key"))
	x.must(err)
	x.Put(account, pod)
	x.SetToken(token, fake.PodUser(pod.Name, "node-1"))
	return token
}

func (x *fixture) invalidate(token string) { x.SetToken(token, fake.User("")) }

func TestTokenOfADeletedAccountOrPodIsRefusedAsSoonAsTheClusterRefusesIt(t *testing.T) {
	for _, deleted := range []fake.Object{account, pod} {
		withController(t, func(_ *testing.T, x *fixture) {
			token := x.podToken(nil)
			x.expectList(token, http.StatusOK)
			fake.Pass(20 * time.Second)

			x.Delete(deleted)
			fake.Pass(0)
			x.expectList(token, http.StatusOK) // kube-apiserver's own cache still accepts it

			x.invalidate(token)
			fake.Pass(time.Second + time.Millisecond)
			x.expectList(token, http.StatusUnauthorized)
		})
	}
}

func TestTokenThatCouldBeRevokedUnseenIsAskedAboutAgain(t *testing.T) {
	claiming := func(change func(map[string]any)) func(*fixture) string {
		return func(x *fixture) string { return x.podToken(change) }
	}
	for name, issue := range map[string]func(*fixture) string{
		"opaque":            func(*fixture) string { return "alice" },
		"bound to a Secret": claiming(func(c map[string]any) { delete(c, "pod"); delete(c, "node"); c["secret"] = referenceTo("s") }),
		"bound to a Node":   claiming(func(c map[string]any) { delete(c, "pod") }),
		"unknown binding":   claiming(func(c map[string]any) { c["lease"] = referenceTo("l") }),
		"another issuer's": func(x *fixture) string {
			token := x.podToken(nil)
			x.SetToken(token, fake.User("oidc:alice", "dev"))
			return token
		},
		"pods may not be watched": func(x *fixture) string {
			x.Refuse(proxy.PathHas("/pods"), fake.ErrForbidden)
			return x.podToken(nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			withController(t, func(_ *testing.T, x *fixture) {
				token := issue(x)
				x.expectList(token, http.StatusOK)
				x.invalidate(token)
				fake.Pass(tooOld)
				x.expectList(token, http.StatusUnauthorized)
			})
		})
	}
}

func TestExpiredTokenIsNotServedFromMemoryEvenInAnOutage(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		token := x.podToken(nil)
		fake.Pass(time.Hour - time.Second)
		x.expectList(token, http.StatusOK)

		x.GoAway()
		fake.Pass(2 * time.Second)
		x.expectList(token, http.StatusServiceUnavailable)
	}, func(_ *fake.Server, o *Options) { o.IgnoreRBAC = true })
}

func TestChangedGroupsAreAuthorizedAnew(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.SetAuthorizer(func(spec authorizationv1.SubjectAccessReviewSpec) authorizationv1.SubjectAccessReviewStatus {
			return authorizationv1.SubjectAccessReviewStatus{Allowed: spec.Groups[0] == "dev", Reason: fake.ByBinding("readers")}
		})
		x.expectList("alice", http.StatusOK)
		x.SetToken("alice", fake.User("alice", "former"))
		fake.Pass(tooOld)
		x.expectList("alice", http.StatusForbidden)
	})
}

// A bulk socket authenticates once, and opens channels for as long as it lasts.
func TestCallerThatWasAuthenticatedLongAgoIsCheckedAgain(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		r := get("alice", allSecrets)
		caller, err := x.c.Authenticate(r)
		x.must(err)
		x.must(x.c.Check(t.Context(), caller, fake.InfoOf(r)))

		x.invalidate("alice")
		fake.Pass(tooOld)

		if err := x.c.Check(t.Context(), caller, fake.InfoOf(r)); codeOf(err) != http.StatusUnauthorized {
			t.Errorf("got %v, want 401", err)
		}
	})
}

func TestRefusalOfATokenIsRememberedForSeconds(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		x.Refuse(func(r *http.Request) bool { return !fake.IsOwn(r) }, apierrors.NewUnauthorized("Unauthorized"))
		x.expectList("new", http.StatusUnauthorized)
		x.SetToken("new", fake.User("bob"))
		x.expectList("new", http.StatusUnauthorized)
		x.expectReviews(1, 0)

		time.Sleep(refusedFor)

		x.expectList("new", http.StatusOK)
	})
}

func TestTokenThatTheUpstreamOnceRefusedIsTriedOnItAgain(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		isTrial := func(r *http.Request) bool { return r.URL.Path == "/api" && !fake.IsOwn(r) }
		accept := x.Refuse(isTrial, apierrors.NewUnauthorized("Unauthorized"))
		for range refusedByUpstreamFor / refusedFor {
			x.expectList("the proxy's", http.StatusUnauthorized)
			time.Sleep(refusedFor)
		}
		if n := x.Count(isTrial); n != 1 {
			t.Errorf("it was tried %d times, want once", n)
		}

		accept()

		x.expectList("the proxy's", http.StatusServiceUnavailable) // and so forwarded
	})
}

func TestTokenThatOnlyTheUpstreamKnowsIsLeftToIt(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		for range 2 {
			x.expectList("the proxy's", http.StatusServiceUnavailable)
			time.Sleep(refusedFor)
		}
		x.expectReviews(1, 0)
	})
}

func TestRequestsThatArriveTogetherShareTheirReviews(t *testing.T) {
	withController(t, func(_ *testing.T, x *fixture) {
		time.AfterFunc(time.Millisecond, x.Hold(fake.IsTokenReview))
		time.AfterFunc(2*time.Millisecond, x.Hold(fake.IsAccessReview))
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() { x.expectList("alice", http.StatusOK) })
		}
		requests.Wait()
		x.expectReviews(1, 1)
	})
}

func TestCallerWhoseReviewIsSlowStillHasItsExpiry(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		expires := time.Now().Add(time.Minute).Truncate(time.Second)
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"exp": expires.Unix()}).SignedString([]byte("key"))
		x.must(err)
		t.Cleanup(x.Hold(fake.IsTokenReview))

		caller, err := x.c.Authenticate(get(token, allSecrets))

		if x.must(err); caller.User != nil || !caller.Expires.Equal(expires) {
			t.Errorf("the caller is %v until %v, want nobody yet until %v", caller.User, caller.Expires, expires)
		}
	}, func(_ *fake.Server, o *Options) { o.Patience = time.Second })
}

func TestTokenWhoseWebhookIsDownIsNotTakenForInvalid(t *testing.T) {
	for message, down := range map[string]bool{
		`[invalid bearer token, Post "https://webhook.example/": dial tcp: connect: connection refused]`: true,
		`[invalid bearer token, an error on the server ("") has prevented the request from succeeding]`:  true,
		`[invalid bearer token, the server is currently unable to handle the request]`:                   true,
		`[invalid bearer token, serviceaccounts "a" not found]`:                                          false,
		`[invalid bearer token, token has expired]`:                                                      false,
	} {
		if got := webhookFailure.MatchString(message); got != down {
			t.Errorf("%s counts as a webhook that is down: %t", message, got)
		}
	}
}
