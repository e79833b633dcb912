package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// A runningGateway is a gateway in this process that has become ready.
type runningGateway struct {
	*gateway.Gateway
	// stop shuts the gateway down and returns what Run returned. It may be called again.
	stop func() error
}

// startGateway runs a gateway until the test ends. Its identity is
// options.Upstream, by default the administrator's.
func startGateway(t testing.TB, options gateway.Options) *runningGateway {
	t.Helper()
	if options.Upstream == nil {
		options.Upstream = cluster.Admin()
	}
	if options.CertDir == "" {
		options.CertDir = t.TempDir()
	}
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0)))
	g, err := launchGateway(klog.NewContext(context.Background(), logger), options)
	must(t, err)
	t.Cleanup(func() {
		if err := g.stop(); err != nil {
			t.Errorf("the gateway stopped with: %v", err)
		}
	})
	return g
}

func launchGateway(ctx context.Context, options gateway.Options) (*runningGateway, error) {
	ctx, cancel := context.WithCancel(ctx)
	g, err := gateway.New(ctx, options)
	if err != nil {
		cancel()
		return nil, err
	}
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	running := &runningGateway{Gateway: g, stop: sync.OnceValue(func() error {
		cancel()
		return <-done
	})}
	if err := running.awaitReady(ctx); err != nil {
		return nil, errors.Join(err, running.stop())
	}
	return running, nil
}

func (g *runningGateway) awaitReady(ctx context.Context) error {
	e, err := newEndpoint(g.configFor(cluster.Anonymous()))
	if err != nil {
		return err
	}
	defer e.close()
	return poll(ctx, func() error {
		a, err := e.send(ctx, getOf("/readyz"))
		if err == nil && a.status != http.StatusOK {
			return fmt.Errorf("the gateway is not ready: %s", a)
		}
		return err
	})
}

// configFor returns the caller's configuration, pointed at the gateway.
func (g *runningGateway) configFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host = g.URL()
	config.CAFile, config.CAData, config.ServerName = g.CAFile(), nil, ""
	return config
}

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
