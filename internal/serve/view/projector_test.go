package view

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestStalledWatchOfPodsDoesNotKeepANodesGrantAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := fake.New(t)
		s.SetToken("n1", fake.User("system:node:n1", "system:nodes"))
		s.Put(fake.Pod("p", "n1", "kept"), fake.Pod("q", "n1", "lost"))
		s.Allow("")
		client, err := upstream.NewClient(s.Config())
		must(t, err)
		t.Cleanup(client.Close)
		resources := catalog.Fixed(fake.Discovery())
		pool := feed.NewPool(client, resources, feed.PoolOptions{IdleTimeout: time.Hour, SelfCheckInterval: time.Hour, MemoryLimit: 1 << 30})
		c, err := access.New(t.Context(), client, access.Options{ReauthorizeAfter: 10 * time.Second, OutageGrace: time.Minute})
		must(t, err)
		v := NewProjector(pool, resources, c)
		c.UseGraph(v)
		fake.Run(t, func(ctx context.Context) { pool.Run(ctx, func() {}) })
		fake.Run(t, func(ctx context.Context) { c.Run(ctx, func() {}) })
		fake.Run(t, v.Run)
		fake.Pass(time.Second)
		v.KeepGraph(t.Context())
		read := func(name string) error {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/namespaces/default/secrets?watch=true&fieldSelector=metadata.name="+name, nil)
			r.Header.Set("Authorization", "Bearer n1")
			caller, err := c.Authenticate(r)
			must(t, err)
			return c.Check(t.Context(), caller, fake.InfoOf(r))
		}

		defer s.Stall(func(r *http.Request) bool { return proxy.IsWatch(r) && proxy.PathHas("/pods")(r) })()
		s.Delete(fake.Pod("q", "n1", "lost"))
		s.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Name == "kept" })
		var last time.Duration
		for start := time.Now(); time.Since(start) < time.Minute; fake.Pass(6 * time.Second) {
			must(t, read("kept"))
			if read("lost") == nil {
				last = time.Since(start)
			}
		}
		if last > 10*time.Second {
			t.Errorf("a new read was allowed %v after the pod was deleted", last)
		}
	})
}
