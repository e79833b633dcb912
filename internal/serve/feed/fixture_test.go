package feed

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

var secrets = corev1.SchemeGroupVersion.WithResource("secrets")

func isBarrier(r *http.Request) bool   { return strings.Contains(r.URL.RawQuery, "kubefan-barrier") }
func isSelfCheck(r *http.Request) bool { return r.URL.Query().Get("resourceVersionMatch") == "Exact" }

// isComparison matches a list that is made to prove a read.
func isComparison(r *http.Request) bool {
	return r.URL.Query().Has("limit") && !isBarrier(r) && !isSelfCheck(r)
}

// noComparisons leaves barriers and probes as the only proofs.
var noComparisons = PoolOptions{ComparisonBudget: 1}

// isMirrorWatch matches the watch that fills or follows a mirror.
func isMirrorWatch(r *http.Request) bool { return proxy.IsWatch(r) && !proxy.IsProbe(r) }

// A fixture is a running pool and its upstream.
type fixture struct {
	*fake.Server
	t    *testing.T
	pool *Pool
}

// withPool runs a test in a bubble. Options that are not set are too large to matter.
func withPool(t *testing.T, options PoolOptions, test func(*testing.T, *fixture)) {
	t.Helper()
	options.IdleTimeout, options.SelfCheckInterval = cmp.Or(options.IdleTimeout, time.Hour), cmp.Or(options.SelfCheckInterval, time.Hour)
	options.MemoryLimit = cmp.Or(options.MemoryLimit, 1<<30)
	synctest.Test(t, func(t *testing.T) {
		x := &fixture{Server: fake.New(t), t: t}
		client, err := upstream.NewClient(x.Config())
		x.must(err)
		t.Cleanup(client.Close)
		x.pool = NewPool(client, catalog.Fixed(fake.Discovery()), options)
		fake.Run(t, func(ctx context.Context) { x.pool.Run(ctx, func() {}) })
		synctest.Wait()
		test(t, x)
	})
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

func (x *fixture) tryOpen(resource string) (*Feed, error) {
	return x.pool.Open(x.t.Context(), x.pool.catalog.Lookup(corev1.SchemeGroupVersion.WithResource(resource)), wire.Protobuf)
}

// open returns the feed of Secrets a moment after its fill, so that the fill proves no read.
func (x *fixture) open() *Feed {
	x.t.Helper()
	f, err := x.tryOpen("secrets")
	x.must(err)
	time.Sleep(time.Millisecond)
	return f
}

// watch subscribes to the changes from now on.
func (x *fixture) watch(f *Feed) Subscription {
	x.t.Helper()
	s, err := f.ForRead().Resume(x.t.Context(), selector.Everything, Freshness{Match: Any}, func() {})
	x.must(err)
	return s
}

// expectChanges takes changes such as "ADDED a", and returns why the subscription has ended, or nil.
func (x *fixture) expectChanges(s Subscription, want ...string) error {
	x.t.Helper()
	events, _, err := s.Read(make([]mirror.Event, 0, 100), time.Now())
	var got []string
	for _, e := range events {
		got = append(got, string(e.Type)+" "+e.Object.Name)
	}
	if !slices.Equal(got, want) {
		x.t.Errorf("the changes are %q, want %q", got, want)
	}
	return err
}

func (x *fixture) expectNames(f *Feed, want ...string) {
	x.t.Helper()
	snapshot, err := f.Snapshot(selector.Everything, Freshness{})
	x.must(err)
	var got []string
	for _, o := range snapshot.List("", 0) {
		got = append(got, o.Name)
	}
	if !slices.Equal(got, want) {
		x.t.Errorf("the mirror has %q, want %q", got, want)
	}
}

func (x *fixture) expectCount(what string, match proxy.Match, want int) {
	x.t.Helper()
	if got := x.Count(match); got != want {
		x.t.Errorf("there were %d %s, want %d", got, what, want)
	}
}
