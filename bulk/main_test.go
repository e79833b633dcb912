package bulk_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit"
)

// patience bounds every wait in real time. Only a hang exceeds it, not a busy machine.
const patience = 40 * time.Second

// These are set before the first test and never changed.
var (
	cluster *sandbox.Sandbox
	// admin writes straight to kube-apiserver.
	admin  kubernetes.Interface
	shared *testkit.Gateway
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so the default of one for each core would leave the cores idle.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	flag.Parse()
	ctrllog.SetLogger(logr.Discard())
	klog.SetLogger(logr.Discard()) // it would read os.Stderr while package testing sets it

	err := runWithGateway(m)
	if err == nil {
		err = awaitNoLeaks()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bulk:", err)
		os.Exit(1)
	}
}

// awaitNoLeaks leaves time for unused sockets to close.
func awaitNoLeaks() error {
	// controller-runtime may leave this one behind when a metadata informer stops.
	filter := goleak.IgnoreTopFunction("k8s.io/apimachinery/pkg/watch.(*filteredWatch).loop")
	return poll(func() error { return goleak.Find(filter) })
}

func runWithGateway(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "kubefan-bulk-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if cluster, err = sandbox.Start(context.Background(), sandbox.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if admin, err = kubernetes.NewForConfig(cluster.Admin()); err != nil {
		return err
	}

	shared, err = testkit.LaunchGateway(context.Background(), gateway.Options{Options: host.Options{Upstream: cluster.Admin(), CertDir: dir}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shared.Stop()) }()
	if err := shared.AwaitReady(context.Background()); err != nil {
		return err
	}

	// The Examples find the gateway as a user's program would.
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := errors.Join(sandbox.WriteKubeconfig(kubeconfig, shared.ConfigFor(cluster.Admin())), os.Setenv("KUBECONFIG", kubeconfig)); err != nil {
		return err
	}
	m.Run()
	return nil
}

// poll calls check until it succeeds, and otherwise returns its last error.
func poll(check func() error) (last error) {
	_ = wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		last = check()
		return last == nil, nil
	})
	return last
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
