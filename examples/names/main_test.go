package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// patience is how long a test waits for the server's next change.
const patience = time.Minute

// These are set before the first test and never changed.
var (
	cluster *sandbox.Sandbox
	admin   client.WithWatch
)

// The two ways to make a manager.
var (
	withKubefan = ctrl.Options{NewCache: cache.New, NewClient: cache.NewClient}
	withStock   = ctrl.Options{}
)

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	if err := runWithCluster(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, "names:", err)
		os.Exit(1)
	}
}

func runWithCluster(ctx context.Context, m *testing.M) (err error) {
	if cluster, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if admin, err = client.NewWithWatch(cluster.Admin(), client.Options{Scheme: newScheme()}); err != nil {
		return err
	}
	if err := installCRD(ctx); err != nil {
		return err
	}
	m.Run()
	return nil
}

func installCRD(ctx context.Context) error {
	text, err := os.ReadFile("crd.yaml")
	if err != nil {
		return err
	}
	crd := &unstructured.Unstructured{}
	if err := yaml.Unmarshal(text, &crd.Object); err != nil {
		return err
	}
	if err := admin.Create(ctx, crd, client.FieldValidation("Strict")); err != nil {
		return err
	}
	// The server holds each create for two seconds while a CRD is newly established, so
	// the condition is dated back as soon as it is true.
	backdate := client.RawPatch(types.JSONPatchType, []byte(`[
		{"op": "test", "path": "/status/conditions/1/type", "value": "Established"},
		{"op": "test", "path": "/status/conditions/1/status", "value": "True"},
		{"op": "replace", "path": "/status/conditions/1/lastTransitionTime", "value": "2020-01-01T00:00:00Z"}]`))
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
		return admin.Status().Patch(ctx, crd, backdate) == nil && admin.List(ctx, &NameClaimList{}) == nil, nil
	})
}

// startRegistrar runs a registrar of the history's claims until the test ends. It reaches
// the server through network.
func (h *history) startRegistrar(options ctrl.Options, network *proxy.Proxy) {
	t := h.t
	t.Helper()
	config := cluster.Admin()
	config.Wrap(network.Wrap)
	options.Scheme, options.Metrics = newScheme(), metrics.Options{BindAddress: "0"}
	options.Cache.DefaultLabelSelector = labels.SelectorFromSet(h.labels)
	options.Controller.SkipNameValidation = new(true)
	mgr, err := ctrl.NewManager(config, options)
	must(t, err)
	must(t, setUpRegistrar(t.Context(), mgr))

	done := make(chan error, 1)
	go func() { done <- mgr.Start(t.Context()) }()
	t.Cleanup(func() { must(t, <-done) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
