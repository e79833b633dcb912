package e2e

import (
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// startBeforeRelease runs a gateway whose upstream says that it is the given release, until the test stores another.
func startBeforeRelease(t *testing.T, first string) (_ *endpoint, _ *interceptor, release *atomic.Pointer[string]) {
	t.Helper()
	between, release := startInterceptor(t), new(atomic.Pointer[string])
	release.Store(&first)
	between.set(func(w http.ResponseWriter, r *http.Request) bool {
		return r.URL.Path == "/version" && answerJSON(w, map[string]string{"gitVersion": *release.Load()})
	})
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	return connect(t, g.configFor(cluster.Admin())), between, release
}

func TestFieldLabelOfANewerReleaseIsLeftToTheUpstream(t *testing.T) {
	t.Parallel()
	const slices = "/apis/resource.k8s.io/v1/resourceslices"
	e, _, _ := startBeforeRelease(t, "v1.36.4")

	e.listed(t, listOf(slices, anyVersion, "fieldSelector=spec.driver=a"))
	must(t, e.do(t, listOf(slices, anyVersion, "fieldSelector=spec.pool.name=a")).checkSource(fromUpstream))
	must(t, e.watch(t, watchOf(slices, anyVersion, "fieldSelector=spec.pool.name!=a")).checkSource(fromUpstream))
}

func TestMirrorIsRefilledOnAnotherMinorRelease(t *testing.T) {
	t.Parallel()
	e, between, release := startBeforeRelease(t, "v1.36.4")
	namespace := newNamespace(t)
	s := e.watch(t, watchOf(corePath(namespace, "configmaps"), anyVersion))
	upgrade := func(to string) {
		release.Store(&to)
		between.Cut(func(r *http.Request) bool { return r.URL.Path == "/api/v1/configmaps" })
		create(t, configMap(namespace, to))
	}

	upgrade("v1.36.5")
	s.expect(t, "ADDED v1.36.5")

	upgrade("v1.37.0")
	s.expectExpired(t)
}
