package e2e

import (
	"net/http"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

// pastDecisionAge is longer than a decision that nothing watches may serve new requests.
// The tests here leave --reauthorize-after at its default, which is far beyond patience.
const pastDecisionAge = 6 * time.Second

func TestNewRequestsEndWithWhatTheTokenIsBoundTo(t *testing.T) {
	t.Parallel()
	// One gateway has whole mirrors of pods and accounts, one their UIDs, and one may not watch them.
	gateways := []*runningGateway{
		startGateway(t, gateway.Options{Warm: []string{"pods", "serviceaccounts"}}),
		startGateway(t, gateway.Options{}),
		startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t, allow("list,watch", "secrets"))}}),
	}
	for name, issue := range map[string]func(*testing.T, site, daemon) (client.Object, *rest.Config){
		"account": func(t *testing.T, _ site, d daemon) (client.Object, *rest.Config) { return d.account, d.token(t, nil) },
		"pod":     func(t *testing.T, s site, d daemon) (client.Object, *rest.Config) { return d.runOn(t, s.node, "agent") },
		"secret": func(t *testing.T, s site, d daemon) (client.Object, *rest.Config) {
			secret := s.addSecret(t, "bound")
			return secret, d.token(t, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Secret", Name: secret.Name, UID: secret.UID})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			d := newDaemon(t, s.namespace)
			grant(t, s.namespace, d.subject, readSecrets)
			object, caller := issue(t, s, d)
			path := corePath(s.namespace, "secrets")
			var endpoints []*endpoint
			for _, g := range gateways {
				endpoints = append(endpoints, connect(t, g.configFor(caller)))
				endpoints[len(endpoints)-1].listed(t, listOf(path, anyVersion))
			}
			socket := gateways[1].socket(t, caller, frames.JSON)
			socket.open(t, watchOf(path, anyVersion))

			remove(t, object)

			for _, e := range endpoints {
				e.awaitStatus(t, listOf(path, anyVersion), http.StatusUnauthorized)
			}
			socket.expectRefused(t, socket.ask(t, watchOf(path, anyVersion)), http.StatusUnauthorized, "")
		})
	}
}

func TestRepeatedRequestsOnAWatchedGrantCostNoReview(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	s := newSite(t)
	d := newDaemon(t, s.namespace)
	grant(t, s.namespace, d.subject, readSecrets)
	_, caller := d.runOn(t, s.node, "agent")
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	e, list := connect(t, g.configFor(caller)), listOf(corePath(s.namespace, "secrets"), anyVersion)
	reviews := func() int { return between.Count(isTokenReview) + between.Count(isAccessReview) }

	// The first may come before the gateway knows the cluster's authorizers.
	e.listed(t, list)
	time.Sleep(pastDecisionAge)
	e.listed(t, list)
	before := reviews()
	time.Sleep(pastDecisionAge)
	e.listed(t, list)

	if got := reviews() - before; got != 0 {
		t.Errorf("sent %d reviews, want none", got)
	}
}

func TestNodeAPIRefusesARevokedCallerWithoutWatchingRBAC(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	d := newDaemon(t, s.namespace)
	binding := grant(t, everywhere, d.subject, allow("list", "pods.node.kubefan.io"))
	_, caller := d.runOn(t, s.node, "agent")
	e := s.startNodeAPI(t, s.kubelet(t), node.Options{}).as(t, caller)
	e.listed(t, listOf(allPods, anyVersion))

	remove(t, binding)
	awaitStatus(t, connect(t, shared.viewFor(caller, s.node)), listOf(allPods, anyVersion), http.StatusForbidden)
	time.Sleep(pastDecisionAge)

	e.do(t, listOf(allPods, anyVersion)).expectStatus(t, http.StatusForbidden)
}

func TestOldDecisionDoesNotStandInForAnUpstreamThatIsThere(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	e, list := connect(t, g.configFor(cluster.Admin())), listOf(corePath(newNamespace(t), "configmaps"), anyVersion)
	e.listed(t, list)

	between.set(failReviews)
	time.Sleep(pastDecisionAge)
	must(t, e.do(t, list).expectStatus(t, http.StatusOK).checkSource(fromUpstream))

	between.set(failNewRequests)
	e.awaitStatus(t, list, http.StatusOK)
	e.listed(t, list)
}
