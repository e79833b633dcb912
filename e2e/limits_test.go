package e2e

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func (a answer) expectRefusal(t testing.TB, status int, naming string) {
	t.Helper()
	if a.expectStatus(t, status); !strings.Contains(a.body.get(atMessage), naming) {
		t.Errorf("got %s, want a message with %q", a, naming)
	}
}

func TestWatchesAreLimitedForEachCaller(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{Options: host.Options{MaxWatchesPerCaller: 2}})
	greedy, other := newTenant(t), newTenant(t)
	e := connect(t, g.configFor(greedy.config))
	first := greedy.watch(t, g)
	e.watch(t, watchOf(greedy.path, "shardSelector=")).expect(t, "ADDED a")

	e.do(t, watchOf(greedy.path)).expectRefusal(t, http.StatusTooManyRequests, "--max-watches-per-caller")
	other.watch(t, g)

	first.close()
	awaitStatus(t, e, watchOf(greedy.path, "timeoutSeconds=1"), http.StatusOK)
}

func TestConcurrentListsAreLimited(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, MaxListsPerCaller: 1, MaxLists: 2}})
	readers := []tenant{newTenant(t), newTenant(t), newTenant(t)}
	list := func(i int) answer {
		return connect(t, g.configFor(readers[i].config)).do(t, listOf(readers[i].path, anyVersion))
	}
	arrived, release := make(chan struct{}), make(chan struct{})
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("shardSelector") {
			arrived <- struct{}{}
			<-release
		}
		return false
	})
	hold := func(i int) {
		e := connect(t, g.configFor(readers[i].config))
		go func() { _, _ = e.send(t.Context(), listOf(readers[i].path, "shardSelector=")) }()
		<-arrived
	}

	hold(0)
	list(0).expectRefusal(t, http.StatusTooManyRequests, "(--max-lists-per-caller)")
	list(1).expectStatus(t, http.StatusOK)
	hold(1)
	list(2).expectRefusal(t, http.StatusTooManyRequests, "(--max-lists)")

	close(release)
	awaitStatus(t, connect(t, g.configFor(readers[0].config)), listOf(readers[0].path, anyVersion), http.StatusOK)
}

func TestOversizedRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	e := connect(t, shared.configFor(cluster.Admin()))
	set := func(values int) string {
		return "app in (" + strings.Repeat(strings.Repeat("x", 62)+",", values) + "y)"
	}

	e.do(t, listOf(fixturePods, anyVersion, "labelSelector="+set(500))).expectStatus(t, http.StatusOK)
	costly := e.do(t, listOf(fixturePods, anyVersion, "labelSelector="+strings.Repeat("!a,", 100)+"!b"))
	must(t, costly.expectStatus(t, http.StatusOK).checkSource(fromUpstream))
	repeated := `{"operations":[],"operations":[{}` + strings.Repeat(",{}", 10_000) + `]}`
	e.do(t, writeOf(http.MethodPost, v1alpha1.Path, repeated)).expectRefusal(t, http.StatusRequestEntityTooLarge, "operations")
	e.do(t, listOf(fixturePods, "labelSelector="+set(600))).expectRefusal(t, http.StatusBadRequest, "limit on a selector")
	e.do(t, watchOf(fixturePods, "fieldSelector=metadata.name="+strings.Repeat("x", 40<<10))).expectRefusal(t, http.StatusBadRequest, "limit on a selector")
	e.do(t, writeOf(http.MethodPost, fixtureConfigMaps, strings.Repeat(" ", 17<<20))).expectRefusal(t, http.StatusRequestEntityTooLarge, "limit on a request body")
}

func TestBodyThatNeverComesIsGivenUpOn(t *testing.T) {
	t.Parallel()
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{StallTimeout: time.Second}}).configFor(cluster.Admin()))
	for _, path := range []string{fixtureConfigMaps, v1alpha1.Path} {
		body, sender := io.Pipe()
		defer time.AfterFunc(patience, func() { _ = sender.Close() }).Stop()
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, e.config.Host+path, body)
		must(t, err)
		r.ContentLength = 100

		response, err := e.client.Do(r)

		must(t, err)
		if _ = sender.Close(); response.Body.Close() != nil || response.StatusCode < http.StatusBadRequest {
			t.Errorf("%s: got status %d, want a refusal", path, response.StatusCode)
		}
	}
}

func TestWatchThatTheUpstreamNeverOpensIsGivenUpOn(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}).configFor(cluster.Admin()))
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("shardSelector") {
			<-r.Context().Done()
		}
		return r.Context().Err() != nil
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
	defer cancel()

	response, err := e.begin(ctx, watchOf(fixturePods, "shardSelector="))

	if must(t, err); response.Body.Close() != nil || response.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("got status %d, want 503", response.StatusCode)
	}
}

func TestOneCallersReviewsDoNotHoldUpAnothers(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}, Warm: []string{"configmaps/json"}})
	flooder, other := newTenant(t), newTenant(t)
	var held, mostHeld atomic.Int64
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isAccessReview(r) && mentions(r, flooder.subject.Name) {
			mostHeld.Store(max(mostHeld.Load(), held.Add(1)))
			defer held.Add(-1)
			time.Sleep(time.Second)
		}
		return false
	})
	const requests = 200
	var answered atomic.Int64
	e := connect(t, g.configFor(flooder.config))
	for i := range requests {
		go func() {
			_, _ = e.send(t.Context(), listOf(corePath(fmt.Sprint("forbidden-", i), "configmaps"), anyVersion))
			answered.Add(1)
		}()
	}
	eventually(t, func() error {
		if answered.Load() == 0 {
			return errors.New("the flood has yet to begin")
		}
		return nil
	})

	other.watch(t, g, anyVersion)

	if answered.Load() == requests || mostHeld.Load() > 32 {
		t.Errorf("the flood had %d reviews at once and finished %d of %d requests first", mostHeld.Load(), answered.Load(), requests)
	}
}

func TestACrowdsReviewsDoNotPileUpOnTheUpstream(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	var held atomic.Int64
	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		if !isAccessReview(r) {
			return false
		}
		if n := held.Add(1); n > 64 {
			t.Errorf("%d reviews are under way at once", n)
		}
		time.Sleep(time.Second)
		held.Add(-1)
		return answerAccessReview(w, false)
	})

	var crowd errgroup.Group
	for range 6 {
		caller, _ := newCertificateUser(t)
		e := connect(t, g.configFor(caller))
		for i := range 16 {
			crowd.Go(func() error {
				_, err := e.send(t.Context(), listOf(fixtureConfigMaps, anyVersion, fmt.Sprint("labelSelector=n=", i)))
				return err
			})
		}
	}
	must(t, crowd.Wait())
}

// newBlobs defines a resource that no other test reads, and fills it with objects
// of 512 KiB that do not compress. It returns the path and a way to add more.
func newBlobs(t *testing.T, count int) (path string, add func()) {
	t.Helper()
	group := uniqueName("blobs") + customDomain
	create(t, &apiextensionsv1.CustomResourceDefinition{
		ObjectMeta: metav1.ObjectMeta{Name: "blobs." + group},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: group,
			Scope: apiextensionsv1.ClusterScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: "blobs", Kind: "Blob"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: "v1", Served: true, Storage: true,
				Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
					Type: "object", XPreserveUnknownFields: new(true),
				}},
			}},
		},
	})
	path = "/apis/" + group + "/v1/blobs"
	direct := connect(t, cluster.Admin())
	awaitStatus(t, direct, listOf(path), http.StatusOK)
	add = func() {
		data := make([]byte, 384<<10)
		_, _ = rand.Read(data)
		body, err := json.Marshal(map[string]any{
			"apiVersion": group + "/v1", "kind": "Blob", "metadata": map[string]string{"name": uniqueName("blob")}, "data": data,
		})
		must(t, err)
		direct.do(t, writeOf(http.MethodPost, path, string(body)).in(metadataJSON)).expectStatus(t, http.StatusCreated)
	}
	for range count {
		add()
	}
	return path, add
}

func TestClientsThatStopReadingAreDroppedAndHoldUpNobody(t *testing.T) {
	t.Parallel()
	const blobs = 12 // more than the buffers on the way can hold
	path, add := newBlobs(t, blobs)
	g := startGateway(t, gateway.Options{Options: host.Options{StallTimeout: 5 * time.Second}})
	overHTTP2, plain := connect(t, g.configFor(cluster.Admin())), connect(t, overHTTP1(g.configFor(cluster.Admin())))
	attentive := overHTTP2.watch(t, streamingListOf(path).in(metadataJSON))
	attentive.state(t)

	var stalled []io.Reader
	for _, e := range []*endpoint{overHTTP2, plain} {
		for _, r := range []request{listOf(path, anyVersion), watchOf(path, anyVersion), listOf(path, anyVersion, "shardSelector=")} {
			response, err := e.begin(t.Context(), r)
			must(t, err)
			t.Cleanup(func() { _ = response.Body.Close() })
			stalled = append(stalled, response.Body)
		}
	}
	plain.watchOverWebSocket(t, watchOf(path, anyVersion))

	add()
	if e, err := attentive.nextChange(); err != nil || !strings.HasPrefix(e.String(), "ADDED") {
		t.Errorf("the attentive client got %q (error: %v), want the new object", e, err)
	}

	attentive.close()
	eventually(t, func() error {
		if got, want := g.metric(t, "kubefan_stalled_clients_total"), float64(len(stalled)+1); got < want {
			return fmt.Errorf("%v clients have been dropped, want %v", got, want)
		}
		return nil
	})
	g.awaitMetric(t, "kubefan_watches", 0)
	for i, body := range stalled {
		if _, err := io.Copy(io.Discard, body); err == nil {
			t.Errorf("stalled answer %d ended as if it were whole", i)
		}
	}
}

func TestResourceThatDoesNotFitIsForwarded(t *testing.T) {
	t.Parallel()
	tooLarge, _ := newBlobs(t, 4)
	growing, grow := newBlobs(t, 1)
	g := startGateway(t, gateway.Options{MemoryLimit: 2 << 20, Warm: []string{"blobs." + strings.Split(tooLarge, "/")[2]}})
	e := connect(t, g.configFor(cluster.Admin()))
	expect := func(path string, from source, items int) {
		t.Helper()
		a := e.do(t, listOf(path)).expectStatus(t, http.StatusOK)
		if must(t, a.checkSource(from)); items > 0 && len(a.body.keys()) != items {
			t.Errorf("%s has %d items, want %d", path, len(a.body.keys()), items)
		}
	}
	small := e.watch(t, streamingListOf(fixtureWidgets))
	small.state(t)

	expect(tooLarge, fromUpstream, 4)
	g.awaitMetric(t, "kubefan_resource_forwarded", 1)
	awaitUnmirrored(t, e, "blobs.v1."+strings.Split(tooLarge, "/")[2], "TooLarge forwarded", "--memory-limit of 2Mi")

	expect(growing, fromMirror, 1)
	s := e.watch(t, watchOf(growing, anyVersion).in(metadataJSON))
	for range 3 {
		grow()
	}
	s.rest(t)
	expect(growing, fromUpstream, 4)

	must(t, e.do(t, listOf(fixtureWidgets, anyVersion)).checkSource(fromMirror))
	if used, limit := g.metric(t, "kubefan_mirror_bytes")+g.metric(t, "kubefan_journal_bytes"), g.metric(t, "kubefan_memory_limit_bytes"); used > limit {
		t.Errorf("mirrors and journals take %v bytes, over the limit of %v", used, limit)
	}
}
