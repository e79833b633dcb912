package e2e

import (
	"net/http"
	"testing"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestRefusedTokenIsNotReviewedAgainAtOnce(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	stale := cluster.Anonymous()
	stale.BearerToken = uniqueName("stale")
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}}).configFor(stale))

	for range 20 {
		e.do(t, watchOf(allPods)).expectStatus(t, http.StatusUnauthorized)
	}

	if got := between.Count(isTokenReview); got > 2 {
		t.Errorf("20 requests took %d reviews", got)
	}
	if got := between.Count(proxy.PathHas("/pods")); got != 0 {
		t.Errorf("%d of them were forwarded", got)
	}
}
