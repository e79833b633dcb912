package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestNoWorseWhenTheGatewaysAccountIsThrottled(t *testing.T) {
	t.Parallel()
	identity := gatewayIdentity(t, readConfigMaps, allow("list,watch", "secrets"))
	p := startImpatientGateway(t, gateway.Options{Options: host.Options{Upstream: identity}, Warm: []string{"configmaps/json"}}).pair(t, cluster.Admin())
	p.expectNoWorse(t, emptyCollection(t, "ConfigMap"))

	namespace, account, err := serviceaccount.SplitUsername(connect(t, identity).do(t, whoAmI).body.query("status.userInfo.username"))
	must(t, err)
	lift, err := cluster.Throttle(t.Context(), namespace, account)
	must(t, err)
	defer func() { must(t, lift(t.Context())) }()

	for range 2 { // with a recent decision, and without
		p.expectNoWorse(t, emptyCollection(t, "ConfigMap"))
		p.expectNoWorse(t, emptyCollection(t, "Secret"))
		time.Sleep(pastDecisionAge)
	}
	must(t, p.gateway.do(t, listOf(corePath("default", "configmaps"))).checkSource(fromUpstream)) // so it was throttled throughout
}

func TestNoWorseWhenTheGatewaysOwnRequestsAreKeptWaiting(t *testing.T) {
	t.Parallel()
	for name, held := range map[string]proxy.Match{
		"token reviews":  isTokenReview,
		"access reviews": isAccessReview,
		"comparisons":    func(r *http.Request) bool { return r.URL.Query().Get("limit") == "5000" },
		"probes":         func(r *http.Request) bool { return proxy.IsProbe(r) && asksForMetadata(r) },
		"fills":          func(r *http.Request) bool { return r.URL.Path == "/api/v1/configmaps" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			between := startInterceptor(t)
			options := gateway.Options{Options: host.Options{Upstream: between.upstream}}
			if name == "probes" {
				options.ComparisonBudget = noComparisons
			}
			p := startImpatientGateway(t, options).pair(t, cluster.Admin())
			defer between.Hold(held)()
			for range 2 { // the first fills the mirror, if it can
				p.expectNoWorse(t, emptyCollection(t, "ConfigMap"))
			}
		})
	}
}

func TestForwardedWatchWithNoLeaseLastsOnlyAsLongAsOne(t *testing.T) {
	t.Parallel()
	between, r := startInterceptor(t), newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: 3 * shortLease}})
	between.set(failReviews)

	s := connect(t, g.configFor(r.config)).watch(t, watchOf(r.path))

	must(t, s.checkSource(fromUpstream))
	s.expect(t, "ADDED a")
	s.expectEnd(t)
}

func TestNoWorseWhileAServerIsNotReady(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	p := startImpatientGateway(t, gateway.Options{Options: host.Options{Upstream: proxyAs(between, gatewayIdentity(t))}}).pair(t, cluster.Admin())
	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == "/readyz" && failNewRequests(w, r)
	})
	time.Sleep(time.Second)

	p.expectNoWorse(t, emptyCollection(t, "Secret"))
}

// proxyAs returns a caller's configuration, pointed at an interceptor.
func proxyAs(between *interceptor, caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(between.upstream)
	config.BearerToken = caller.BearerToken
	return config
}

func TestNoWorseWithoutAWatchCache(t *testing.T) {
	t.Parallel()
	server := startAPIServer(t, "--watch-cache-sizes=secrets#0")
	g := startImpatientGateway(t, gateway.Options{Options: host.Options{Upstream: server.ConfigFor(cluster.Admin())}})
	p := pair{direct: connect(t, server.ConfigFor(cluster.Admin())), gateway: connect(t, g.configFor(cluster.Admin()))}
	for range 2 {
		p.expectNoWorse(t, emptyCollection(t, "Secret"))
	}

	s, _ := newBusySite(t)
	view := connect(t, g.viewFor(cluster.Admin(), s.node))
	view.listed(t, listOf(allSecrets)).expectNames(t, "here")
	s.addSecret(t, "new")
	s.addPod(t, "next", "new", "there")
	view.listed(t, listOf(allSecrets)).expectNames(t, "here", "new", "there")
}

func TestNoWorseWithoutStreamingLists(t *testing.T) {
	t.Parallel()
	server := startAPIServer(t, "--feature-gates=WatchList=false")
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: server.ConfigFor(cluster.Admin())}, Warm: []string{"pods", "pods/json"}})
	p := pair{direct: connect(t, server.ConfigFor(cluster.Admin())), gateway: connect(t, g.configFor(cluster.Admin()))}

	for _, f := range currentForms {
		for _, path := range []string{fixturePods, fixtureWidgets} {
			name := p.sameAtItsVersion(t, listOf(path, anyVersion).in(f), fromMirror).body.names()[0]
			p.same(t, getOf(path+"/"+name, anyVersion).in(f), fromMirror)
		}
	}
	p.expectNoWorse(t, emptyCollection(t, "ConfigMap"))

	s, _ := newBusySite(t)
	onServer := server.ConfigFor(s.kubelet(t))
	s.startNodeAPI(t, onServer, node.Options{}).as(t, cluster.Admin()).listed(t, listOf(allPods)).expectNames(t, "here")
}

func TestNoWorseWhenAConversionWebhookIsDown(t *testing.T) {
	t.Parallel()
	p := startImpatientGateway(t, gateway.Options{}).pair(t, cluster.Admin())
	d := define(t, newGroup(), "things", "Thing")
	d.populate(t, asAdmin(t))
	webhook := startTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { failNewRequests(w, r) }))
	d.change(t, "/spec/versions/-", `{"name":"v2","served":true,"storage":false,"schema":{"openAPIV3Schema":{"type":"object"}}}`)
	d.change(t, "/spec/conversion", fmt.Sprintf(`{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],"clientConfig":{"url":%q}}}`, webhook.URL))
	t.Cleanup(func() {
		_ = admin.Patch(context.WithoutCancel(t.Context()), d.CustomResourceDefinition, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"conversion":null}}`)))
	})
	list := listOf(strings.Replace(d.path(), "/v1/", "/v2/", 1), "limit=500")
	p.direct.awaitStatus(t, list, http.StatusInternalServerError)

	for range 2 {
		p.gateway.do(t, list).expectRefusal(t, http.StatusInternalServerError, "conversion webhook")
	}
}

func TestNoWorseBehindAProxyWithItsOwnTokens(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") == "Bearer the-proxy's" {
			r.Header.Set("Authorization", "Bearer "+cluster.Admin().BearerToken)
		}
		return false
	})
	caller, stranger := rest.CopyConfig(between.upstream), rest.CopyConfig(between.upstream)
	caller.BearerToken, stranger.BearerToken = "the-proxy's", "nobody's"
	g := startImpatientGateway(t, gateway.Options{Options: host.Options{Upstream: caller}})

	p := g.pair(t, caller)
	p.expectNoWorse(t, emptyCollection(t, "ConfigMap"))
	p.gateway.do(t, whoAmI).expectStatus(t, http.StatusCreated)
	g.pair(t, stranger).same(t, listOf(allPods), fromEither).expectStatus(t, http.StatusUnauthorized)
}
