package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// The subtests share one replica, because each start costs seconds.
func TestOnAReplica(t *testing.T) {
	t.Parallel()
	r := startReplica(t)
	// This one stalls the replica, so it has finished before the others go on.
	t.Run("a revoked watch gets nothing while the authorizer is behind", r.testLaggingAuthorizer)

	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: r.ConfigFor(cluster.Admin())}})
	for name, test := range map[string]func(*testing.T, *runningGateway){
		"a webhook's denial overrules an unchanged grant": r.testWebhookDenial,
		"an opaque token ends when it is withdrawn":       r.testOpaqueToken,
		"an opaque token loses what a group gave it":      r.testOpaqueTokenGroups,
		"a watch outlasts its authentication webhook":     r.testAuthenticationWebhookDown,
		"a watch outlasts its authorization webhook":      r.testAuthorizationWebhookDown,
		"a watch ends cleanly with its opaque token":      r.testOpaqueTokenExpiry,
		"a view holds what the webhook allows":            r.testViewWithAWebhook,
		"constrained grants allow nothing":                r.testConstrainedImpersonation,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, g)
		})
	}
}

func (r *replica) testLaggingAuthorizer(t *testing.T) {
	// As behind a balancer, the gateway watches one server and its reviews reach the other.
	between, lagging := startInterceptor(t), new(proxy.Proxy).Handler(t, r.ConfigFor(cluster.Admin()))
	between.set(func(w http.ResponseWriter, req *http.Request) bool {
		if isAccessReview(req) {
			lagging.ServeHTTP(w, req)
		}
		return isAccessReview(req)
	})
	tenant := newTenant(t)
	list := listOf(tenant.path, anyVersion)
	connect(t, r.ConfigFor(tenant.config)).awaitStatus(t, list, http.StatusOK)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	s, e := tenant.watch(t, g), connect(t, g.configFor(tenant.config))

	r.etcd.Set(proxy.Condition{Stalled: true})
	defer r.etcd.Heal()
	before := between.reviews.Load()
	remove(t, tenant.binding)
	eventually(t, func() error {
		if got := between.reviews.Load() - before; got < 5 {
			return fmt.Errorf("%d reviews, want the gateway to keep asking", got)
		}
		return nil
	})
	create(t, configMap(tenant.namespace, "withheld"))
	e.do(t, list).expectStatus(t, http.StatusForbidden)
	e.do(t, watchOf(tenant.path, "labelSelector=new")).expectRefusal(t, http.StatusServiceUnavailable, "has been removed")

	r.etcd.Heal()
	s.expectRevoked(t)
	e.awaitStatus(t, watchOf(tenant.path), http.StatusForbidden)
}

func (r *replica) testWebhookDenial(t *testing.T, g *runningGateway) {
	tenant := newTenant(t)
	e, list := connect(t, g.configFor(tenant.config)), listOf(tenant.path, anyVersion)
	e.awaitStatus(t, list, http.StatusOK)

	r.denied.Store(tenant.subject.Name, true)
	time.Sleep(pastDecisionAge)

	e.do(t, list).expectStatus(t, http.StatusForbidden)
}

// opaqueReader returns a caller whose token only the webhook knows, once it can list by its group's grant.
func (r *replica) opaqueReader(t *testing.T, g *runningGateway) (_ *endpoint, list request) {
	t.Helper()
	caller := cluster.Anonymous()
	caller.BearerToken = uniqueName("opaque")
	r.tokens.Store(caller.BearerToken, authenticationv1.UserInfo{Username: "ann", Groups: []string{newReader(t, groupNamed)}})
	e, list := connect(t, g.configFor(caller)), listOf(corePath(fixtures, "secrets"), anyVersion)
	e.awaitStatus(t, list, http.StatusOK)
	e.listed(t, list)
	return e, list
}

func (r *replica) testOpaqueToken(t *testing.T, g *runningGateway) {
	e, list := r.opaqueReader(t, g)
	r.tokens.Delete(e.config.BearerToken)
	e.awaitStatus(t, list, http.StatusUnauthorized)
}

func (r *replica) testOpaqueTokenGroups(t *testing.T, g *runningGateway) {
	e, list := r.opaqueReader(t, g)
	r.tokens.Store(e.config.BearerToken, authenticationv1.UserInfo{Username: "ann"})
	e.awaitStatus(t, list, http.StatusForbidden)
}

func (r *replica) testConstrainedImpersonation(t *testing.T, g *runningGateway) {
	as := rest.ImpersonationConfig{UserName: newReader(t, userNamed)}
	rules := []rbacv1.PolicyRule{
		allow("impersonate:user-info", "users.authentication.k8s.io"),
		allow("impersonate-on:user-info:list,impersonate-on:user-info:watch", "secrets"),
	}
	certified, subject := newCertificateUser(t)
	grant(t, everywhere, subject, rules...)
	certified.Impersonate = as
	path := corePath(fixtures, "secrets")

	for _, caller := range []*rest.Config{impersonator(t, as, rules...), certified} {
		// Where the feature is on, these grants suffice, even for a view.
		connect(t, shared.viewFor(caller, "node-a")).listed(t, listOf(path))

		p := pair{direct: connect(t, r.ConfigFor(caller)), gateway: connect(t, g.configFor(caller))}
		for _, read := range []request{listOf(path, anyVersion), watchOf(path, anyVersion)} {
			p.eventuallySame(t, read, fromEither, http.StatusForbidden)
		}
		connect(t, g.viewFor(caller, "node-a")).do(t, listOf(path)).expectStatus(t, http.StatusForbidden)
	}
}

// opaqueWatches returns the same watch of a new namespace, made directly and through a gateway
// whose leases are short. The caller's token is also its name.
func (r *replica) opaqueWatches(t *testing.T) (_ []*stream, token, namespace string) {
	t.Helper()
	caller := cluster.Anonymous()
	token, namespace = uniqueName("opaque"), newNamespace(t)
	caller.BearerToken = token
	r.tokens.Store(token, authenticationv1.UserInfo{Username: token})
	grant(t, namespace, userNamed(token), readConfigMaps)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: r.ConfigFor(cluster.Admin()), ReauthorizeAfter: shortLease}})
	direct, path := connect(t, r.ConfigFor(caller)), corePath(namespace, "configmaps")
	direct.awaitStatus(t, listOf(path), http.StatusOK)
	return []*stream{direct.watch(t, watchOf(path)), connect(t, g.configFor(caller)).watch(t, watchOf(path))}, token, namespace
}

// pastTokenCache is longer than kube-apiserver reuses its decision about a token.
const pastTokenCache = 11 * time.Second

func (r *replica) testAuthenticationWebhookDown(t *testing.T, _ *runningGateway) {
	r.expectWatchToOutlastWebhook(t, pastTokenCache)
}

func (r *replica) testAuthorizationWebhookDown(t *testing.T, _ *runningGateway) {
	r.expectWatchToOutlastWebhook(t, shortLease) // so the token is still cached
}

func (r *replica) expectWatchToOutlastWebhook(t *testing.T, downFor time.Duration) {
	t.Helper()
	streams, token, namespace := r.opaqueWatches(t)
	r.down.Store(token, true)
	time.Sleep(downFor)
	create(t, configMap(namespace, "a"))
	time.Sleep(2 * shortLease) // for the renewal to fail
	r.down.Delete(token)

	for _, s := range streams {
		s.expect(t, "ADDED a")
	}
}

func (r *replica) testOpaqueTokenExpiry(t *testing.T, _ *runningGateway) {
	streams, token, namespace := r.opaqueWatches(t)
	r.tokens.Delete(token)
	time.Sleep(pastTokenCache)
	create(t, configMap(namespace, "withheld"))

	streams[1].expectEnd(t)
}
