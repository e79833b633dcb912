package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

const shortLease = time.Second

func TestRequestsShareALease(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}).configFor(r.config))

	for range 5 {
		e.do(t, listOf(r.path, anyVersion)).expectStatus(t, http.StatusOK)
		e.do(t, getOf(r.path+"/a")).expectStatus(t, http.StatusForbidden) // forwarded, so not reviewed
	}

	if got := between.reviews.Load(); got != 1 {
		t.Errorf("sent %d reviews, want 1", got)
	}
}

func TestNoObjectIsSentOnALapsedLease(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	blindToRBAC := gatewayIdentity(t, readConfigMaps)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: blindToRBAC, ReauthorizeAfter: shortLease}})
	mirrored := r.watch(t, g)
	forwarded := connect(t, g.configFor(r.config)).watch(t, watchOf(r.path, "shardSelector="))
	forwarded.expect(t, "ADDED a")

	time.Sleep(shortLease)
	create(t, configMap(r.namespace, "renewed"))
	mirrored.expect(t, "ADDED renewed")
	forwarded.expect(t, "ADDED renewed")

	remove(t, r.binding)
	awaitStatus(t, connect(t, r.config), listOf(r.path), http.StatusForbidden)
	time.Sleep(shortLease)
	create(t, configMap(r.namespace, "withheld"))
	mirrored.expectRevoked(t)
	forwarded.expectRevoked(t)
}

func TestWatchEndsWhenItsTokenIsNoLongerValid(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	s := r.watch(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease}}))

	between.set(answerTokenReviews(authenticationv1.TokenReviewStatus{Error: "the service account has been deleted"}))
	time.Sleep(shortLease)
	create(t, configMap(r.namespace, "withheld"))

	s.expect(t, "ERROR 401")
	s.expectEnd(t)
}

func TestIdleWatchGetsBookmarksWithoutReviews(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease}})
	s := r.watch(t, g, withBookmarks, "timeoutSeconds=8")
	s.expect(t, endOfState)
	before := between.reviews.Load()

	create(t, configMap(newNamespace(t), "elsewhere"))
	events := s.rest(t)

	if len(events) == 0 || events[len(events)-1].kind != watch.Bookmark {
		t.Errorf("got %q, want bookmarks", events)
	}
	if got := between.reviews.Load() - before; got != 0 {
		t.Errorf("sent %d reviews, want none", got)
	}
}

// tokenExpiringAt returns an unsigned JWT, since the cluster issues none for less than ten minutes.
func tokenExpiringAt(expiry time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, expiry.Unix())) + ".c2ln"
}

func TestWatchEndsCleanlyWhenItsCredentialExpires(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}, Warm: []string{"configmaps/json"}})
	between.set(answerTokenReviews(authenticationv1.TokenReviewStatus{Authenticated: true, User: authenticationv1.UserInfo{Username: r.subject.Name}}))
	expiry := time.Now().Add(6 * time.Second).Truncate(time.Second)
	r.config.BearerToken = tokenExpiringAt(expiry)

	e := connect(t, g.configFor(r.config))
	e.do(t, listOf(r.path, anyVersion)).expectStatus(t, http.StatusOK)
	r.watch(t, g, anyVersion).expectEnd(t)

	if early := time.Until(expiry); early > 0 {
		t.Errorf("the watch ended %v before the token expired", early)
	}
	between.set(failReviews)
	// The token has left leases behind, but now only the cluster may judge it.
	for _, read := range []request{listOf(r.path, anyVersion), watchOf(r.path, anyVersion)} {
		must(t, e.do(t, read).expectStatus(t, http.StatusUnauthorized).checkSource(fromUpstream))
	}
}

func TestOutageLetsAKnownCallerReadOnlyWhatHasNotChanged(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r, stranger := newTenant(t), newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease}, Warm: []string{"configmaps/json"}})
	e, list := connect(t, g.configFor(r.config)), listOf(r.path, anyVersion)
	e.do(t, list).expectStatus(t, http.StatusOK)
	s := r.watch(t, g)

	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		// The mirror must keep changing, even if a busy kube-apiserver ends its watch.
		return (r.URL.Path != "/api/v1/configmaps" || !isWatch(r)) && failNewRequests(w, r)
	})
	time.Sleep(shortLease)
	e.do(t, list).expectStatus(t, http.StatusOK).body.expectNames(t, "a")
	r.watch(t, g, anyVersion)
	connect(t, g.configFor(stranger.config)).do(t, listOf(stranger.path, anyVersion)).expectStatus(t, http.StatusServiceUnavailable)
	e.do(t, listOf(stranger.path, anyVersion)).expectStatus(t, http.StatusServiceUnavailable)

	create(t, configMap(r.namespace, "b"))
	eventually(t, func() error {
		a := e.do(t, list)
		if a.status == http.StatusOK {
			a.body.expectNames(t, "a")
			return fmt.Errorf("got %s, want status 503", a)
		}
		a.expectStatus(t, http.StatusServiceUnavailable)
		return nil
	})
	received := make(chan event, 1)
	go func() {
		next, _ := s.nextChange()
		received <- next
	}()
	select {
	case next := <-received:
		t.Fatalf("got %q while the lease could not be renewed", next)
	case <-time.After(shortLease):
	}

	between.clear()
	if next := <-received; next.String() != "ADDED b" {
		t.Errorf("got %q after the outage, want ADDED b", next)
	}
	awaitStatus(t, e, list, http.StatusOK)
}

func TestOutageGraceRunsOut(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease, OutageGrace: time.Second}, Warm: []string{"configmaps/json"}})
	e := connect(t, g.configFor(r.config))
	e.do(t, listOf(r.path, anyVersion)).expectStatus(t, http.StatusOK)
	s := r.watch(t, g)

	between.set(failNewRequests)
	time.Sleep(shortLease + time.Second)

	e.do(t, listOf(r.path, anyVersion)).expectStatus(t, http.StatusServiceUnavailable)
	create(t, configMap(r.namespace, "withheld"))
	s.expect(t, "ERROR 503")
}

func TestServerThatIsStartingRevokesNothing(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease}})
	s := r.watch(t, g)

	between.set(func(w http.ResponseWriter, req *http.Request) bool {
		if req.URL.Path == "/readyz" {
			w.WriteHeader(http.StatusInternalServerError)
			return true
		}
		return isAccessReview(req) && answerAccessReview(w, false)
	})
	time.Sleep(shortLease)
	before := between.reviews.Load()
	create(t, configMap(r.namespace, "b"))
	eventually(t, func() error {
		if got := between.reviews.Load() - before; got < 2 {
			return fmt.Errorf("%d reviews, want a refused one and another", got)
		}
		return nil
	})
	connect(t, g.configFor(r.config)).do(t, watchOf(r.path)).expectStatus(t, http.StatusServiceUnavailable)
	between.clear()

	s.expect(t, "ADDED b")
}
