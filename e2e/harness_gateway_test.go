package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/testkit"
)

// A runningGateway is a gateway in this process that has become ready. The other harness
// files give it methods that connect to it.
type runningGateway struct{ *testkit.Gateway }

// startGateway runs a gateway until the test ends. Its identity is
// options.Upstream, by default the administrator's.
func startGateway(t testing.TB, options gateway.Options) *runningGateway {
	t.Helper()
	if options.Upstream == nil {
		options.Upstream = cluster.Admin()
	}
	return &runningGateway{testkit.StartGateway(t, options)}
}

// launchGateway runs a gateway that logs to ctx, and that the caller must stop.
func launchGateway(ctx context.Context, options gateway.Options) (*runningGateway, error) {
	g, err := testkit.LaunchGateway(ctx, options)
	if err != nil {
		return nil, err
	}
	if err := g.AwaitReady(ctx); err != nil {
		return nil, errors.Join(err, g.Stop())
	}
	return &runningGateway{g}, nil
}

func (g *runningGateway) stop() error { return g.Stop() }

func (g *runningGateway) configFor(caller *rest.Config) *rest.Config { return g.ConfigFor(caller) }

// gatewayIdentity returns a new identity with what every gateway needs, and
// beyond that only the given rules.
func gatewayIdentity(t testing.TB, rules ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	config, subject := newServiceAccount(t, newNamespace(t))
	grant(t, "kube-system", subject, allow("get,list,watch", "configmaps", "extension-apiserver-authentication"))
	grant(t, everywhere, subject, append([]rbacv1.PolicyRule{
		allow("create", "tokenreviews.authentication.k8s.io"),
		allow("create", "subjectaccessreviews.authorization.k8s.io"),
		allow("list,watch", "customresourcedefinitions.apiextensions.k8s.io"),
		allow("list,watch", "apiservices.apiregistration.k8s.io"),
	}, rules...)...)
	return config
}

// metric returns the sum of a gauge or counter over its labels.
func (g *runningGateway) metric(t testing.TB, name string) float64 {
	t.Helper()
	e, err := newEndpoint(g.configFor(cluster.Admin()))
	must(t, err)
	defer e.close()
	return e.metric(t, name)
}

func (e *endpoint) metric(t testing.TB, name string) (sum float64) {
	t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(e.do(t, getOf("/kubefan/metrics")).expectStatus(t, http.StatusOK).body))
	must(t, err)
	for _, m := range families[name].GetMetric() {
		sum += m.GetGauge().GetValue() + m.GetCounter().GetValue()
	}
	return sum
}

func (g *runningGateway) awaitMetric(t testing.TB, name string, want float64) {
	t.Helper()
	e, err := newEndpoint(g.configFor(cluster.Admin()))
	must(t, err)
	defer e.close()
	eventually(t, func() error {
		if got := e.metric(t, name); got != want {
			return fmt.Errorf("%s is %v, want %v", name, got, want)
		}
		return nil
	})
}
