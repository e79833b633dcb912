package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// These are set before the first test and never changed.
var (
	cluster *sandbox.Sandbox
	// admin writes straight to kube-apiserver.
	admin client.Client
	// shared has every right, and serves the tests that need no options of their own.
	shared *runningGateway
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so the default of one for each core would leave the cores idle.
	if err := flag.Set("test.parallel", "24"); err != nil {
		panic(err)
	}
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())

	if err := runWithCluster(context.Background(), m); err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
}

func runWithCluster(ctx context.Context, m *testing.M) (err error) {
	if cluster, err = sandbox.Start(ctx, sandbox.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()

	if admin, err = newClient(cluster.Admin()); err != nil {
		return err
	}
	// Compacting here, and never again, makes ancientVersion too old for every
	// test without expiring a snapshot that one of them is reading.
	if err := cluster.CompactEtcd(ctx); err != nil {
		return err
	}
	if err := createFixtures(ctx); err != nil {
		return err
	}

	certDir, err := os.MkdirTemp("", "kubefan-e2e-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(certDir)) }()

	shared, err = launchGateway(ctx, gateway.Options{
		Options: host.Options{Upstream: cluster.Admin(), CertDir: certDir},
		Warm:    []string{"configmaps", "configmaps/json", "pods", "pods/json", "secrets", "secrets/json"},
	})
	if err != nil {
		return err
	}
	m.Run()
	return shared.stop()
}

func newClient(config *rest.Config) (client.Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.WarningHandler = rest.NoWarnings{}
	return client.New(config, client.Options{Scheme: scheme})
}
