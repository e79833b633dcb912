package reads

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

const (
	reauthorizeAfter = 20 * time.Second
	patience         = time.Second

	secrets = "/api/v1/namespaces/default/secrets"
	events  = "/api/v1/namespaces/default/events" // which are never mirrored
	// streaming makes a watch a streaming list.
	streaming = "&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
)

// A fixture is the parts of a gateway below its routes, and their cluster. That has the Secrets
// a, b and c at the revisions 2, 3 and 4, and lets the token "alice" do anything.
type fixture struct {
	*fake.Server
	t      *testing.T
	d      *Delegator
	memory *budget.Budget
	views  view.Views
}

// withGateway runs a test in a bubble.
func withGateway(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	withBudget(t, feed.DefaultComparisonBudget, test)
}

// withBudget is withGateway with another budget for comparisons.
func withBudget(t *testing.T, comparisons int, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		x := &fixture{Server: fake.New(t), t: t, d: &Delegator{Catalog: catalog.Fixed(fake.Discovery()), Patience: patience, UnleasedTimeout: reauthorizeAfter}}
		x.memory = budget.New(1<<30, "--memory-limit")
		x.Put(fake.Secret("a"), fake.Secret("b"), fake.Secret("c"))
		x.SetToken("alice", fake.User("alice"))
		x.Allow("")

		var err error
		d := x.d
		d.Upstream, err = upstream.NewClient(x.Config())
		x.must(err)
		t.Cleanup(d.Upstream.Close)
		d.Pool = feed.NewPool(d.Upstream, d.Catalog, feed.PoolOptions{IdleTimeout: time.Hour, SelfCheckInterval: time.Hour, ComparisonBudget: comparisons, MemoryLimit: 1 << 30})
		d.Access, err = access.New(t.Context(), d.Upstream, access.Options{ReauthorizeAfter: reauthorizeAfter, OutageGrace: time.Minute, Patience: patience, IgnoreAuthorities: true})
		x.must(err)
		projector := view.NewProjector(d.Pool, d.Catalog, d.Access)
		x.views = view.Views{
			Nodes:      &view.NodeViews{Access: d.Access, Catalog: d.Catalog, Objects: projector},
			Namespaces: &view.NamespaceViews{Access: d.Access, Catalog: d.Catalog, Pool: d.Pool, ReauthorizeAfter: reauthorizeAfter},
		}
		fake.Run(t, func(ctx context.Context) { d.Pool.Run(ctx, func() {}) })
		fake.Run(t, func(ctx context.Context) { d.Access.Run(ctx, func() {}) })
		fake.Run(t, projector.Run)
		test(t, x)
	})
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

// An option changes a request before its caller is authenticated.
type option func(*Request)

func header(name, value string) option { return func(r *Request) { r.Header.Set(name, value) } }

func (x *fixture) inViewOf(node string) option {
	return x.inView(viewpath.Node + node)
}

func (x *fixture) inView(name string) option {
	v, err := x.views.Named(name)
	x.must(err)
	return func(r *Request) { r.View = v }
}

// request makes a GET as alice, a moment after all that came before it.
func (x *fixture) request(target string, options ...option) *Request {
	x.t.Helper()
	time.Sleep(time.Millisecond)
	r := &Request{Request: httptest.NewRequestWithContext(x.t.Context(), http.MethodGet, target, nil), Arrived: time.Now(), Wake: func() {}, Memory: x.memory.NewClaim(func() {})}
	r.Header.Set("Authorization", "Bearer alice")
	for _, change := range options {
		change(r)
	}
	var err error
	r.Info = fake.InfoOf(r.Request)
	r.Caller, err = x.d.Access.Authenticate(r.Request)
	x.must(err)
	return r
}

// serve answers a request, and lets go of the answer when the test ends.
func (x *fixture) serve(target string, options ...option) *Answer {
	x.t.Helper()
	answer := x.d.Serve(x.request(target, options...))
	if answer != nil && answer.Watch != nil {
		x.t.Cleanup(answer.Watch.Stop)
	} else if answer != nil && answer.Response != nil {
		x.t.Cleanup(func() { _ = answer.Response.Body.Close() })
	}
	return answer
}

// What Serve does with a request that no mirror answers.
const (
	passedOn = "passed on" // as it is
	relaying = "relayed watch"
)

// expect takes one of the constants above, or a text such as "403", "upstream's 200", "object a",
// "list a b" or "watch".
func (x *fixture) expect(target, want string, options ...option) *Answer {
	x.t.Helper()
	var got string
	a := x.serve(target, options...)
	switch {
	case a == nil:
		got = passedOn
	case a.Failure != nil:
		got = fmt.Sprint(responsewriters.ErrorToAPIStatus(a.Failure).Code)
	case a.Response != nil:
		got = fmt.Sprint("upstream's ", a.Response.StatusCode)
	case a.Object != nil:
		got = "object " + a.Object.Name
	case a.List != nil:
		got = "list"
		for _, o := range a.List.Items {
			got += " " + o.Name
		}
	case a.Forwarded:
		got = relaying
	default:
		got = "watch"
	}
	if got != want {
		x.t.Fatalf("%s got %q (%+v), want %q", target, got, a, want)
	}
	return a
}

func (x *fixture) watch(target string, options ...option) *Watch {
	x.t.Helper()
	answer := x.serve(target, options...)
	if answer.Watch == nil {
		x.t.Fatalf("%s got %+v", target, answer)
	}
	return answer.Watch
}

// expectEvents reads all that is ready. It takes texts such as "ADDED a", "BOOKMARK 7", "state ends",
// "ERROR 410" and, last, "closed".
func (x *fixture) expectEvents(w *Watch, want ...string) {
	x.t.Helper()
	var got []string
	for range 3 { // a read may start a review, after which there is more
		if got = append(got, next(w, 100)...); slices.Contains(got, "closed") {
			break
		}
	}
	if !slices.Equal(got, want) {
		x.t.Errorf("the watch gave %q, want %q", got, want)
	}
}

// next calls Next once, with room for n events.
func next(w *Watch, n int) (texts []string) {
	synctest.Wait()
	batch, open := w.Next(make([]wire.Event, 0, n))
	for _, e := range batch {
		field := map[watch.EventType]string{watch.Error: "code", watch.Bookmark: "metadata.resourceVersion"}[e.Type]
		if field == "" {
			field = "metadata.name"
		}
		if e.EndsInitialEvents() {
			texts = append(texts, "state ends")
		} else {
			texts = append(texts, strings.TrimSpace(string(e.Type)+" "+gjson.GetBytes(e.Object, field).String()))
		}
	}
	if !open {
		texts = append(texts, "closed")
	}
	return texts
}
