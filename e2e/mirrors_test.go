package e2e

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestMirrorStartsAtTheFirstListOrWatch(t *testing.T) {
	t.Parallel()
	p := startGateway(t, gateway.Options{}).pair(t, cluster.Admin())
	for f, first := range map[form]request{
		wholeJSON:     listOf(fixtureConfigMaps, anyVersion),
		wholeProtobuf: watchOf(fixtureConfigMaps, anyVersion, "timeoutSeconds=1"),
	} {
		get := getOf(fixtureConfigMaps+"/a", anyVersion).in(f)
		p.same(t, get, fromUpstream)
		p.same(t, get, fromUpstream)
		must(t, p.gateway.do(t, first.in(f)).checkSource(fromMirror))
		p.same(t, get, fromMirror)
	}
}

func TestWarmMirrorsAreFilledWhenTheGatewayIsReady(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{Warm: []string{"pods", "deployments.apps/json", "widgets.fixtures.example.com/json"}})
	p := g.pair(t, cluster.Admin())
	// A get starts no mirror, so only a warm one can answer it.
	p.same(t, getOf(fixturePods+"/a", anyVersion).in(wholeProtobuf), fromMirror)
	p.same(t, getOf("/apis/apps/v1/namespaces/fixtures/deployments/a", anyVersion), fromMirror)
	p.same(t, getOf(fixtureWidgets+"/a", anyVersion), fromMirror)
	p.same(t, getOf(fixtureConfigMaps+"/a", anyVersion), fromUpstream)
}

func TestManyWatchesCostOneUpstream(t *testing.T) {
	t.Parallel()
	const watches = 20
	relay := startRelay(t, relayHooks{})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(relay.server)}})
	e := connect(t, g.configFor(cluster.Admin()))

	for range watches {
		e.watch(t, watchOf(fixturePods, anyVersion)).expect(t, "ADDED a", "ADDED b", "ADDED c")
	}

	awaitOpenWatches(t, relay, "/api/v1/pods", 1)
	if forwarded := relay.watchesOf(fixturePods).started; forwarded != 0 {
		t.Errorf("%d watches were forwarded, want none", forwarded)
	}
	if served := g.Stats().WatchesServed; served != watches {
		t.Errorf("Stats reports %d watches served, want %d", served, watches)
	}
}

func awaitOpenWatches(t *testing.T, relay *relay, path string, want int) {
	t.Helper()
	eventually(t, func() error {
		if got := relay.watchesOf(path).open; got != want {
			return fmt.Errorf("%d watches of %s are open upstream, want %d", got, path, want)
		}
		return nil
	})
}

func TestIdleMirrorStopsUnlessWarmOrWatched(t *testing.T) {
	t.Parallel()
	relay := startRelay(t, relayHooks{})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(relay.server)}, IdleTimeout: time.Second, Warm: []string{"pods/json"}})
	p := g.pair(t, cluster.Admin())
	namespace := newNamespace(t)
	watched := p.watch(t, watchOf(corePath(namespace, "configmaps")), fromMirror)
	secrets := corePath(fixtures, "secrets")

	p.same(t, listOf(secrets, anyVersion), fromMirror)
	awaitOpenWatches(t, relay, "/api/v1/secrets", 0)

	p.same(t, getOf(secrets+"/a", anyVersion), fromUpstream)
	p.same(t, getOf(fixturePods+"/a", anyVersion), fromMirror)
	create(t, configMap(namespace, "a"))
	watched.expect(t, "ADDED a")

	watched.close()
	awaitOpenWatches(t, relay, "/api/v1/configmaps", 0)
	create(t, configMap(namespace, "b"))
	p.eventuallySame(t, listOf(corePath(namespace, "configmaps"), anyVersion), fromMirror, http.StatusOK)
}

func TestCachedGetsAnswerHitsAndForwardMisses(t *testing.T) {
	t.Parallel()
	p := startGateway(t, gateway.Options{CachedGets: []string{"pods"}, Warm: []string{"secrets/json"}}).pair(t, cluster.Admin())
	for _, f := range currentForms {
		p.same(t, getOf(fixturePods+"/a").in(f), fromMirror).expectStatus(t, http.StatusOK)
		p.same(t, getOf(fixturePods+"/absent").in(f), fromUpstream).expectStatus(t, http.StatusNotFound)
	}
	p.same(t, getOf(fixturePods+"/a/status"), fromUpstream).expectStatus(t, http.StatusOK)
	p.same(t, getOf(corePath(fixtures, "secrets/a")), fromUpstream).expectStatus(t, http.StatusOK)

	namespace := newNamespace(t)
	create(t, pod(namespace, "new", ""))
	p.same(t, getOf(corePath(namespace, "pods/new")), fromEither).expectStatus(t, http.StatusOK)
}

func TestWatchResumesFromBeforeAYoungMirrorsFill(t *testing.T) {
	t.Parallel()
	eachCollection(t, asAdmin(t), func(t *testing.T, c collection) {
		c.add(t, "a", "b")
		touch(t, c.object("a"))
		remove(t, c.object("b"))
		p := startGateway(t, gateway.Options{}).pair(t, cluster.Admin())

		var open []streamPair
		for _, f := range currentForms {
			w := p.watch(t, watchOf(c.path, version(c.start)).in(f), fromMirror)
			w.expect(t, "ADDED a", "ADDED b", "MODIFIED a", "DELETED b")
			open = append(open, w)
		}

		c.add(t, "c")
		touch(t, c.object("c"))
		for _, w := range open {
			w.expect(t, "ADDED c", "MODIFIED c")
		}
	})
}

func TestGatewayForwardsWhatItMayNotMirror(t *testing.T) {
	t.Parallel()
	identity := gatewayIdentity(t, allow("list,watch", "pods"), allow("list", "services"), allow("watch", "configmaps"))
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: identity}})
	p := g.pair(t, cluster.Admin())
	for resource, from := range map[string]source{
		"pods":       fromMirror,
		"services":   fromUpstream,
		"configmaps": fromEither, // a streaming list fills a mirror, but a barrier needs list
		"secrets":    fromUpstream,
	} {
		path := corePath(fixtures, resource)
		for _, f := range mirroredForms {
			p.same(t, listOf(path, anyVersion).in(f), from).expectStatus(t, http.StatusOK)
			p.same(t, listOf(path).in(f), fromEither).expectStatus(t, http.StatusOK)
			p.same(t, getOf(path+"/a", anyVersion).in(f), from).expectStatus(t, http.StatusOK)
			p.watch(t, streamingListOf(path, anyVersion).in(f), from).sameState(t)
		}
	}

	stranger, _ := newServiceAccount(t, newNamespace(t))
	for _, path := range []string{fixturePods, corePath(fixtures, "secrets")} {
		g.pair(t, stranger).same(t, listOf(path, anyVersion), fromEither).expectStatus(t, http.StatusForbidden)
	}
}
