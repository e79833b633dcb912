// Package testkit runs kubefan's servers inside a test's process, on loopback.
//
// It does not start a control plane: the test gives one as the Upstream of the options,
// usually from package sandbox. To inject faults on either side of a server, see package
// proxy, which is separate so that the tests of cache and gc do not link the servers.
package testkit

import (
	"cmp"
	"context"
	"testing"

	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

// A Gateway is a kubefan serve that runs in this process.
type Gateway struct {
	*gateway.Gateway
	*Server
}

// A Node is a kubefan node that runs in this process.
type Node struct {
	*node.Node
	*Server
}

// StartGateway runs a gateway until the test ends, and returns once it is ready. The
// gateway logs to the test, and its CertDir defaults to a temporary folder.
func StartGateway(t testing.TB, options gateway.Options) *Gateway {
	t.Helper()
	ctx := prepare(t, &options.Options)
	g, err := LaunchGateway(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	g.stopAfter(t)
	if err := g.AwaitReady(t.Context()); err != nil {
		t.Fatal(err)
	}
	return g
}

// LaunchGateway runs a gateway until ctx ends or Stop is called, and does not wait for it
// to be ready. It is for TestMain, and for tests that need a logger of their own in ctx.
func LaunchGateway(ctx context.Context, options gateway.Options) (*Gateway, error) {
	// On a busy machine the default would forward reads that a test expects from a mirror.
	options.ForwardAfter = cmp.Or(options.ForwardAfter, readyTimeout)
	g, s, err := launch(ctx, gateway.New, options)
	if err != nil {
		return nil, err
	}
	return &Gateway{g, s}, nil
}

// LaunchNode runs a node API until the test ends, with the defaults of StartGateway. It
// does not wait for it to be ready, since a node API may start while its upstream is away.
func LaunchNode(t testing.TB, options node.Options) *Node {
	t.Helper()
	ctx := prepare(t, &options.Options)
	n, s, err := launch(ctx, node.New, options)
	if err != nil {
		t.Fatal(err)
	}
	s.stopAfter(t)
	return &Node{n, s}
}

// prepare fills in the defaults for a test, and returns a context that logs to it. That
// context outlasts t.Context, so the cleanups that the test adds later can still use the server.
func prepare(t testing.TB, options *host.Options) context.Context {
	if options.CertDir == "" {
		options.CertDir = t.TempDir()
	}
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0)))
	return klog.NewContext(context.WithoutCancel(t.Context()), logger)
}
