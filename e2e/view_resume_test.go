package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func (s *stream) expectExpired(t testing.TB) {
	t.Helper()
	s.expect(t, "ERROR 410")
	s.expectEnd(t)
}

func TestWatchOfAViewContinuesItsOwnListOnceAndNothingElse(t *testing.T) {
	t.Parallel()
	s, other := newBusySite(t)
	e := connect(t, shared.viewFor(cluster.Admin(), s.node))
	old := s.addSecret(t, "old")
	listed := version(e.listed(t, listOf(allSecrets)).listVersion())
	s.addPod(t, "between", "old")

	for name, stranger := range map[string]*stream{
		"another caller":      s.view(t).watch(t, watchOf(allSecrets, listed)),
		"another node":        connect(t, shared.viewFor(cluster.Admin(), other.node)).watch(t, watchOf(allSecrets, listed)),
		"another resource":    e.watch(t, watchOf("/api/v1/configmaps", listed)),
		"another namespace":   e.watch(t, watchOf(corePath(s.namespace, "secrets"), listed)),
		"another selector":    e.watch(t, watchOf(allSecrets, listed, "labelSelector=!tier")),
		"an ancient version":  e.watch(t, watchOf(allSecrets, ancientVersion)),
		"a version yet to be": e.watch(t, watchOf(allSecrets, futureVersion)),
	} {
		t.Run(name, func(t *testing.T) { stranger.expectExpired(t) })
	}

	continued := e.watch(t, watchOf(allSecrets, listed))
	continued.expect(t, "ADDED old")
	e.watch(t, watchOf(allSecrets, listed)).expectExpired(t)

	changed := touch(t, old)
	continued.expect(t, "MODIFIED old")
	e.watch(t, watchOf(allSecrets, version(changed))).expectExpired(t)
}

func TestStreamingListOfAViewCannotBeResumed(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	e := s.view(t)

	events := e.watch(t, streamingListOf(allSecrets, "timeoutSeconds=3")).rest(t)

	if got, want := fmt.Sprint(events), fmt.Sprint([]string{"ADDED here", endOfState}); got != want {
		t.Fatalf("got %s, want %s and no bookmark to resume from", got, want)
	}
	e.watch(t, watchOf(allSecrets, version(events[1].object.get(atVersion)))).expectExpired(t)
}

func TestViewPagesAndResumesPodsButGivesSecretsWhole(t *testing.T) {
	t.Parallel()
	s, other := newBusySite(t)
	e := s.view(t)
	s.addPod(t, "next", "there")

	firsts := e.doAtOnce(t, listOf(allPods, "limit=1"), listOf(allSecrets, "limit=1"))
	pods, secrets := firsts[0].body, firsts[1].body
	pods.expectNames(t, "here")
	e.listed(t, listOf(allPods, "limit=1", "continue="+pods.continueToken())).expectNames(t, "next")
	if secrets.expectNames(t, "here", "there"); secrets.continueToken() != "" {
		t.Error("a list of secrets has a further page")
	}
	e.do(t, listOf(allSecrets, "continue="+pods.continueToken())).expectStatus(t, http.StatusGone)

	other.addPod(t, "elsewhere")
	s.addPod(t, "last")
	for range 2 {
		e.watch(t, watchOf(allPods, version(pods.listVersion()))).expect(t, "ADDED last")
	}
}

// reconnect cuts off the clients of a link while meanwhile runs, and then lets them through
// to a replica. They are kept waiting, not refused, so that an informer resumes its watch.
func reconnect(link *proxy.Link, to *runningGateway, meanwhile func()) {
	link.Set(proxy.Condition{Stalled: true})
	defer link.Heal()
	link.SetTarget(strings.TrimPrefix(to.URL(), "https://"))
	link.Reset()
	meanwhile()
}

// withoutStreaming makes a reflector list and then watch.
type withoutStreaming struct{}

func (withoutStreaming) IsWatchListSemanticsUnSupported() bool { return true }

// startSecretInformer runs a stock informer, and fails the test if it starts in the other way.
func startSecretInformer(t *testing.T, config *rest.Config, streaming bool) cache.Store {
	t.Helper()
	var wrongStarts atomic.Int64
	config = rest.CopyConfig(config)
	config.Wrap(proxy.Intercepting(observing(func(r *http.Request) {
		if streaming && !isWatch(r) || !streaming && r.URL.Query().Has("sendInitialEvents") {
			wrongStarts.Add(1)
		}
	})))
	core, err := corev1client.NewForConfig(config)
	must(t, err)
	plain := cache.NewListWatchFromClient(core.RESTClient(), "secrets", everywhere, fields.Everything())
	var source cache.ListerWatcher = plain
	if !streaming {
		source = cache.ToListWatcherWithWatchListSemantics(plain, withoutStreaming{})
	}

	informer := cache.NewSharedIndexInformer(source, &corev1.Secret{}, 0, nil)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(func() {
		if running.Wait(); wrongStarts.Load() > 0 {
			t.Errorf("with streaming %t, the informer started the other way %d times", streaming, wrongStarts.Load())
		}
	})
	return informer.GetStore()
}

func awaitSecrets(t *testing.T, store cache.Store, secrets ...*corev1.Secret) {
	t.Helper()
	want := map[string]string{}
	for _, secret := range secrets {
		want[secret.Name] = secret.ResourceVersion
	}
	eventually(t, func() error {
		got := map[string]string{}
		for _, item := range store.List() {
			secret := item.(*corev1.Secret)
			got[secret.Name] = secret.ResourceVersion
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("the informer holds %v, want %v", got, want)
		}
		return nil
	})
}

func TestInformerOnAViewConvergesThroughDisconnectsAndReplicas(t *testing.T) {
	t.Parallel()
	second := startGateway(t, gateway.Options{})
	var authorities [][]byte
	for _, replica := range []*runningGateway{shared, second} {
		authority, err := os.ReadFile(replica.CAFile())
		must(t, err)
		authorities = append(authorities, authority)
	}

	for name, streaming := range map[string]bool{"streaming": true, "list then watch": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			config, link := proxy.StartLink(t, shared.viewFor(s.kubelet(t), "self"))
			config.CAFile, config.CAData = "", bytes.Join(authorities, nil)
			// Each secret that comes in is older than all that the informer has seen.
			e, d, c, b, a := s.addSecret(t, "e"), s.addSecret(t, "d"), s.addSecret(t, "c"), s.addSecret(t, "b"), s.addSecret(t, "a")
			usesA := s.addPod(t, "a", "a")
			store := startSecretInformer(t, config, streaming)
			awaitSecrets(t, store, a)
			usesB := s.addPod(t, "b", "b")
			awaitSecrets(t, store, a, b)

			reconnect(link, shared, func() {
				remove(t, usesA)
				s.addPod(t, "c", "c")
			})
			awaitSecrets(t, store, b, c)
			touch(t, c)
			awaitSecrets(t, store, b, c)

			reconnect(link, second, func() {
				remove(t, usesB)
				touch(t, c)
				s.addPod(t, "d", "d")
			})
			awaitSecrets(t, store, c, d)
			s.addPod(t, "e", "e")
			awaitSecrets(t, store, c, d, e)
		})
	}
}
