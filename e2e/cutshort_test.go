package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// A slowState is a gateway, and some Events whose initial state stops after the first. Events
// are always forwarded.
type slowState struct {
	*runningGateway
	between *proxy.Proxy
	path    string
}

func startSlowState(t *testing.T) slowState {
	t.Helper()
	namespace := newNamespace(t)
	for _, name := range []string{"a", "b"} {
		addEvent(t, namespace, name)
	}
	between := &proxy.Proxy{Rewrite: func(r *http.Request, frame []byte) []byte {
		if strings.HasSuffix(r.URL.Path, "/events") && !bytes.Contains(frame, []byte(`"name":"a"`)) {
			return nil
		}
		return frame
	}}
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.Serve(t, cluster.Admin())}})
	return slowState{g, between, corePath(namespace, "events")}
}

func addEvent(t testing.TB, namespace, name string) {
	t.Helper()
	create(t, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, InvolvedObject: corev1.ObjectReference{Namespace: namespace}})
}

func TestForwardedWatchThatEndsWithinItsStateIsGone(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		params []string
		end    func(*testing.T, slowState)
	}{
		"shutdown":             {end: func(t *testing.T, g slowState) { must(t, g.Stop()) }},
		"timeout":              {params: []string{"timeoutSeconds=2"}, end: func(*testing.T, slowState) {}},
		"the upstream ends it": {end: func(_ *testing.T, g slowState) { g.between.Cut(proxy.PathHas("/events")) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := startSlowState(t)
			e, r := connect(t, g.configFor(cluster.Admin())), watchOf(g.path, test.params...)
			streams := []*stream{
				e.watch(t, r),
				e.watch(t, r.with(anyVersion, withBookmarks)),
				e.watch(t, getOf(strings.Replace(g.path, "/v1/", "/v1/watch/", 1), test.params...)),
				connect(t, overHTTP1(e.config)).watchOverWebSocket(t, r),
			}
			channel := g.socket(t, cluster.Admin(), frames.JSON).open(t, r)
			streaming := e.watch(t, streamingListOf(g.path, test.params...))
			for _, s := range append(streams, channel.stream, streaming) {
				s.expect(t, "ADDED a")
			}

			var ending sync.WaitGroup
			defer ending.Wait()
			ending.Go(func() { test.end(t, g) })

			for _, s := range streams {
				s.expectExpired(t)
			}
			channel.expectEnded(t, http.StatusGone, metav1.StatusReasonExpired)
			streaming.expectEnd(t) // its client is still waiting for the end of the state
		})
	}
}

func TestForwardedWatchWhoseCredentialExpiresWithinItsStateIsGone(t *testing.T) {
	t.Parallel()
	g := startSlowState(t)
	caller := cluster.Admin()
	caller.BearerToken = tokenExpiringAt(time.Now().Add(6 * time.Second))
	asAdmin := answerTokenReviews(authenticationv1.TokenReviewStatus{Authenticated: true, User: authenticationv1.UserInfo{Username: "ann", Groups: []string{"system:masters"}}})
	g.between.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		r.Header.Set("Authorization", "Bearer "+cluster.Admin().BearerToken)
		return asAdmin(w, r)
	})

	s := connect(t, g.configFor(caller)).watch(t, watchOf(g.path))

	s.expect(t, "ADDED a")
	s.expectExpired(t)
}

func TestForwardedWatchThatBreaksWithinItsStateIsGone(t *testing.T) {
	t.Parallel()
	slow := startSlowState(t)
	upstream, link := proxy.StartLink(t, slow.between.Serve(t, cluster.Admin()))
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: upstream}})
	s := connect(t, g.configFor(cluster.Admin())).watch(t, watchOf(slow.path))
	s.expect(t, "ADDED a")

	link.Reset()

	s.expectExpired(t)
}

func TestForwardedWatchEndsCleanlyAfterItsStateAndShowsNoBookmark(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	addEvent(t, namespace, "a")
	path, e := corePath(namespace, "events"), asAdmin(t).gateway

	for _, s := range []*stream{
		e.watch(t, watchOf(path, "timeoutSeconds=3")),
		e.watch(t, watchOf(path, "timeoutSeconds=3", "allowWatchBookmarks=false", anyVersion).in(wholeProtobuf)),
		e.watch(t, getOf(strings.Replace(path, "/v1/", "/v1/watch/", 1), "timeoutSeconds=3")),
	} {
		if got := fmt.Sprint(s.rest(t)); got != "[ADDED a]" {
			t.Errorf("got %s, want only the object", got)
		}
	}
}

func TestFirstRowOfAForwardedWatchHasItsColumns(t *testing.T) {
	t.Parallel()
	namespace, p := newNamespace(t), asAdmin(t)
	tables := watchOf(corePath(namespace, "configmaps")).withHeader("Accept", acceptRows)
	direct, forwarded := p.direct.watch(t, tables), p.gateway.watch(t, tables)
	// The upstream sends the columns with its first event, which here is the bookmark that is dropped.
	if first, err := p.direct.watch(t, tables.with(withBookmarks)).next(); err != nil || first.object.query("columnDefinitions.#") == "0" {
		t.Fatalf("the bookmark is %s (error: %v)", first.object, err)
	}

	for _, name := range []string{"a", "b"} {
		create(t, configMap(namespace, name))
		want, got := direct.expect(t, "ADDED")[0], forwarded.expect(t, "ADDED")[0]
		if columns := "columnDefinitions"; got.object.query(columns) != want.object.query(columns) {
			t.Errorf("got %s\nwant the columns of %s", got.object, want.object)
		}
	}
}
