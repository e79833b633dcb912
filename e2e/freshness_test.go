package e2e

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// startGatewayThatCannotImpersonate returns a gateway that mirrors config maps
// and cannot forward a caller who has only a certificate.
func startGatewayThatCannotImpersonate(t *testing.T) *runningGateway {
	t.Helper()
	return startGateway(t, gateway.Options{
		Options: host.Options{Upstream: gatewayIdentity(t, allow("list,watch", "configmaps"))},
		Warm:    []string{"configmaps", "configmaps/json"},
	})
}

// noComparisons is a budget that leaves a probe, or the upstream's own answer, as the only way to a fresh one.
const noComparisons = 1

// lagBehind delays the long watches' events for one namespace, so that a read
// that is answered without a proof misses the write before it.
func lagBehind(namespace string) func(*http.Request, []byte) []byte {
	return func(r *http.Request, frame []byte) []byte {
		if isWatch(r) && !proxy.IsProbe(r) && !strings.Contains(r.URL.Path, namespace) && strings.Contains(string(frame), namespace) {
			time.Sleep(300 * time.Millisecond)
		}
		return frame
	}
}

// startLaggingGateway returns a gateway whose mirrors trail kube-apiserver in one namespace.
func startLaggingGateway(t *testing.T, namespace string, budget int) *runningGateway {
	t.Helper()
	relay := startRelay(t, relayHooks{rewrite: lagBehind(namespace)})
	return startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(relay.server)}, Warm: []string{"configmaps/json"}, ComparisonBudget: budget})
}

// expectReadsToSeeWrites checks each kind of consistent read straight after a write.
func expectReadsToSeeWrites(t *testing.T, p pair, namespace string, lists source) {
	t.Helper()
	path := corePath(namespace, "configmaps")

	a := create(t, configMap(namespace, "a"))
	p.same(t, listOf(path), lists).body.expectNames(t, "a")

	touch(t, a)
	p.same(t, listOf(path, version(writeAnotherResource(t)), notOlderThan), lists)

	touch(t, a)
	p.same(t, getOf(path+"/a", version(a.ResourceVersion)), lists).expectStatus(t, http.StatusOK)

	create(t, configMap(namespace, "b"))
	remove(t, a)
	writeAnotherResource(t)
	streaming := p.watch(t, streamingListOf(path), fromMirror)
	streaming.expect(t, "ADDED b", endOfState)

	c := create(t, configMap(namespace, "c"))
	fromNow := p.watch(t, watchOf(path, "sendInitialEvents=false", notOlderThan), fromMirror)

	// Nothing from before a watch began may follow, though the mirror applies it only now.
	touch(t, c)
	streaming.expect(t, "ADDED c", "MODIFIED c")
	fromNow.expect(t, "MODIFIED c")
}

func TestLoneReaderSeesEveryFinishedWrite(t *testing.T) {
	t.Parallel()
	for budget, from := range map[int]source{gateway.DefaultComparisonBudget: fromMirror, noComparisons: fromEither} {
		namespace := newNamespace(t)
		expectReadsToSeeWrites(t, startLaggingGateway(t, namespace, budget).pair(t, cluster.Admin()), namespace, from)
	}
}

func TestCallerWhoCannotBeForwardedWaitsForTheProof(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	caller, subject := newCertificateUser(t)
	grant(t, namespace, subject, allow("get,list,watch", "configmaps"))
	relay := startRelay(t, relayHooks{rewrite: lagBehind(namespace)})
	identity := adminOf(relay.server)
	identity.BearerToken = gatewayIdentity(t, allow("list,watch", "configmaps")).BearerToken

	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: identity}, Warm: []string{"configmaps/json"}, ComparisonBudget: noComparisons})

	expectReadsToSeeWrites(t, g.pair(t, caller), namespace, fromMirror)
}

func TestChainedGatewaySeesEveryFinishedWrite(t *testing.T) {
	t.Parallel()
	certificate, _ := newCertificateUser(t, "system:masters")
	t.Run("a reader who needs a comparison from both gateways", func(t *testing.T) {
		t.Parallel()
		namespace := newNamespace(t)
		outer := startGateway(t, gateway.Options{Options: host.Options{Upstream: startLaggingGateway(t, namespace, gateway.DefaultComparisonBudget).configFor(cluster.Admin())}})
		expectReadsToSeeWrites(t, outer.pair(t, cluster.Admin()), namespace, fromMirror)
	})
	t.Run("a reader who needs a probe from both gateways", func(t *testing.T) {
		t.Parallel()
		namespace := newNamespace(t)
		identity := startLaggingGateway(t, namespace, noComparisons).configFor(gatewayIdentity(t, allow("list,watch", "configmaps")))
		outer := startGateway(t, gateway.Options{Options: host.Options{Upstream: identity}, ComparisonBudget: noComparisons})
		expectReadsToSeeWrites(t, outer.pair(t, certificate), namespace, fromMirror)
	})
}

func TestChainedGatewayGivesTheSameAnswers(t *testing.T) {
	t.Parallel()
	p := startGateway(t, gateway.Options{Options: host.Options{Upstream: shared.configFor(cluster.Admin())}}).pair(t, cluster.Admin())
	eachCollection(t, p, func(t *testing.T, c collection) {
		expectLiveAndReplayed(t, p, watchOf(c.path, version(c.start)), currentForms, map[string][]string{
			"labelSelector=": {"ADDED a", "ADDED b", "DELETED a"},
		}, func() {
			c.add(t, "a", "b")
			remove(t, c.object("a"))
		})
		for _, f := range currentForms {
			p.sameAtItsVersion(t, listOf(c.path, anyVersion).in(f), fromMirror).body.expectNames(t, "b")
			p.same(t, getOf(c.path+"/b").in(f), fromUpstream).expectStatus(t, http.StatusOK)
		}
	})
}

func TestStormOfConsistentReadersPastTheBudgetSharesOneProbe(t *testing.T) {
	t.Parallel()
	const (
		readers = 40
		// loneReaders is how many readers the gateway may send upstream at once.
		loneReaders = 2
		mirrored    = "/api/v1/podtemplates"
	)
	namespace := newNamespace(t)
	path := corePath(namespace, "podtemplates")
	// The lone readers are held up until all the others have their answer, so
	// that the readers overlap however slowly they start.
	storming, calm := context.WithCancel(t.Context())
	defer calm()
	relay := startRelay(t, relayHooks{
		rewrite: lagBehind(namespace),
		before: func(r *http.Request) {
			if r.URL.Path == path {
				<-storming.Done()
			}
		},
	})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: adminOf(relay.server)}, Warm: []string{"podtemplates/json"}, ComparisonBudget: noComparisons})
	p := g.pair(t, cluster.Admin())
	p.same(t, listOf(path, anyVersion), fromMirror).body.expectNames(t)
	before := relay.watchesOf(mirrored).started

	template := `{"metadata":{"name":"a"},"template":{"spec":{"containers":[{"name":"main","image":"example"}]}}}`
	p.direct.do(t, writeOf(http.MethodPost, path, template)).expectStatus(t, http.StatusCreated)
	beyond := writeAnotherResource(t)
	answers := make(chan answer, readers)
	var storm errgroup.Group
	for range readers {
		storm.Go(func() error {
			a, err := p.gateway.send(t.Context(), listOf(path))
			if answers <- a; len(answers) >= readers-loneReaders {
				calm()
			}
			return err
		})
	}
	must(t, storm.Wait())
	close(answers)

	sources := map[source]int{}
	for a := range answers {
		sources[a.source()]++
		a.expectStatus(t, http.StatusOK).body.expectNames(t, "a")
		if revision(t, a.body.listVersion()) < revision(t, beyond) {
			t.Errorf("a list from %q is at %s, want at least %s", a.source(), a.body.listVersion(), beyond)
		}
	}
	if sources[fromMirror] < readers-loneReaders {
		t.Errorf("the answers came from %v, want all but %d from the mirror", sources, loneReaders)
	}
	if probes := relay.watchesOf(mirrored).started - before; probes > readers/4 {
		t.Errorf("%d readers cost %d probes, want a few", readers, probes)
	}
}

func TestStreamingListsJoinTheLiveEventsWithoutGapOrRepeat(t *testing.T) {
	t.Parallel()
	p := asAdmin(t)
	c := newConfigMaps(t, p)
	var want []string
	for i := range 30 {
		want = append(want, fmt.Sprintf("ADDED n%02d", i))
	}

	var open []*stream
	for i, description := range want {
		var writing errgroup.Group
		writing.Go(func() error { return admin.Create(t.Context(), c.object(strings.Fields(description)[1])) })
		r := streamingListOf(c.path, []string{version(""), anyVersion}[i%2]).in(mirroredForms[i%len(mirroredForms)])
		open = append(open, p.gateway.watch(t, r))
		must(t, writing.Wait())
	}
	c.add(t, "z")

	for _, s := range open {
		must(t, s.checkSource(fromMirror))
		state := s.state(t)
		added := state[:len(state)-1]
		if len(added) > len(want) {
			added = added[:len(want)] // the state was taken after z
		} else {
			s.expect(t, append(slices.Clone(want[len(added):]), "ADDED z")...)
		}
		if fmt.Sprint(added) != fmt.Sprint(want[:len(added)]) {
			t.Errorf("the initial state is %q, want a prefix of %q", added, want)
		}
	}
}
