package e2e

import (
	"net/http"
	"sync"
	"testing"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// The subtests share two servers, and run one after another.
func TestBehindABalancer(t *testing.T) {
	t.Parallel()
	first := startAPIServer(t, "--shutdown-delay-duration=2s")
	balancer, err := sandbox.StartBalancer(t.Context(), first.ConfigFor(cluster.Admin()), cluster.Admin())
	must(t, err)
	t.Cleanup(balancer.Stop)

	// A gateway's own requests start on the first server. Its later connections are balanced.
	start := func(t *testing.T) (*runningGateway, pair) {
		upstream, link := proxy.StartLink(t, first.ConfigFor(cluster.Admin()))
		g := startImpatientGateway(t, gateway.Options{Options: host.Options{Upstream: upstream}})
		link.SetTarget(balancer.Address())
		return g, g.pair(t, cluster.Admin())
	}

	t.Run("forwarded requests reach both servers", func(t *testing.T) {
		g, _ := start(t)
		servers := map[string]bool{}
		for range 40 {
			root := connect(t, g.configFor(cluster.Admin())).do(t, getOf("/api")).expectStatus(t, http.StatusOK)
			servers[root.body.query("serverAddressByClientCIDRs.0.serverAddress")] = true
		}
		if len(servers) != 2 {
			t.Errorf("they reached %v, want two servers", servers)
		}
	})

	t.Run("one hangs", func(t *testing.T) {
		g, p := start(t)
		c := newConfigMaps(t, p)
		open := p.gateway.watch(t, watchOf(c.path, version(c.start)))
		var clients []*endpoint
		for range 16 {
			clients = append(clients, connect(t, g.configFor(cluster.Admin())))
			clients[len(clients)-1].do(t, whoAmI)
		}

		must(t, first.Hang(func() {
			c.add(t, "during")
			open.expect(t, "ADDED during")
			p.expectNoWorse(t, c)
			for _, e := range clients {
				e.do(t, whoAmI).expectStatus(t, http.StatusCreated)
			}
		}))
	})

	t.Run("one restarts", func(t *testing.T) {
		_, p := start(t)
		c := newWidgets(t, p)
		open := p.gateway.watch(t, watchOf(c.path, version(c.start)))

		var stopping sync.WaitGroup
		stopping.Go(func() { must(t, first.ShutDown(t.Context())) })
		p.gateway.do(t, listOf(corePath(c.namespace, "events"))).expectStatus(t, http.StatusOK)
		stopping.Wait()

		c.add(t, "after")
		open.expect(t, "ADDED after")
		p.expectNoWorse(t, c)
	})
}

func TestWatchOfAQuietResourceOutlastsAResetAfterCompaction(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	upstream, link := proxy.StartLink(t, between.upstream)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: upstream}})
	c := emptyCollection(t, "LimitRange")
	c.add(t, "old")
	open := connect(t, g.configFor(cluster.Admin())).watch(t, watchOf(c.path, anyVersion))
	open.expect(t, "ADDED old")
	// The other tests need the cluster's history, so only the gateway's upstream loses it.
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if query := r.URL.Query(); query.Get("resourceVersionMatch") == "Exact" {
			query.Set("resourceVersion", "1")
			r.URL.RawQuery = query.Encode()
		}
		return false
	})

	link.Reset()
	g.awaitMetric(t, "kubefan_self_checks_total", 1)

	c.add(t, "new")
	open.expect(t, "ADDED new")
}
