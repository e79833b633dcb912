// Tenants is an operator for a cluster that many teams share. A Site owns a Deployment and names a
// Secret of its user's, and the pods are replaced when that Secret changes.
//
//   - A namespace is a tenant while it has the label examples.kubefan.io/tenant.
//   - The operator has rights only where a tenant has bound its role. A tenant that has not done so
//     holds up no other, and is served once it has.
//   - Of all Secrets, the process holds only those that a Site names.
//   - When a tenant leaves, its sites are taken down and their finalizers removed.
//
// Start a cluster with make demo, or point KUBECONFIG at your own. Then:
//
//	export KUBECONFIG=.demo/kubeconfig
//	kubectl apply -f examples/tenants/operator.yaml
//	go run ./examples/tenants -as system:serviceaccount:default:sites
//
// In another terminal, with the same KUBECONFIG:
//
//	kubectl apply -f examples/tenants/tenant.yaml
//	kubectl -n shop get deployment web
//	kubectl label namespace shop examples.kubefan.io/tenant-
//	kubectl -n shop get deployment web                  # is gone
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubefan/kubefan/cache"
)

const tenantLabel = "examples.kubefan.io/tenant"

func main() {
	user := flag.String("as", "", "run the controller as this `user`, and not with the kubeconfig's own rights")
	flag.Parse() // controller-runtime defines -kubeconfig
	ctrl.SetLogger(klog.Background())
	if err := run(ctrl.SetupSignalHandler(), *user); err != nil {
		fmt.Fprintln(os.Stderr, "tenants:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, user string) error {
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := newManager(config, user)
	if err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func newManager(config *rest.Config, user string) (ctrl.Manager, error) {
	mgr, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:    newScheme(),
		NewCache:  cache.New,
		NewClient: cache.NewClient,
		Metrics:   metrics.Options{BindAddress: "0"},
	})
	if err != nil {
		return nil, err
	}
	options := scopeOptions()
	if user != "" {
		options.Impersonate = &rest.ImpersonationConfig{UserName: user}
	}
	scope, err := cache.NewScope(mgr, options)
	if err != nil {
		return nil, err
	}
	return mgr, setUpSites(scope)
}

func scopeOptions() cache.ScopeOptions {
	return cache.ScopeOptions{
		Name:               "sites",
		NamespaceSelector:  labels.Set{tenantLabel: "true"}.AsSelector(),
		OffboardingTimeout: time.Minute,
		FailUncoveredReads: true, // every read is to come from memory
	}
}
