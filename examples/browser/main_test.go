//go:build browser

// Package browser tests index.html in headless Chromium, against a real cluster and
// gateway. Run it with make test-browser.
package browser

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/testkit"
)

// These are set before the first test and never changed.
var (
	cluster *sandbox.Sandbox
	admin   kubernetes.Interface
)

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		fmt.Fprintln(os.Stderr, "browser:", err)
		os.Exit(1)
	}
}

func runWithCluster(m *testing.M) (err error) {
	if cluster, err = sandbox.Start(context.Background(), sandbox.Options{}); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if admin, err = kubernetes.NewForConfig(cluster.Admin()); err != nil {
		return err
	}
	m.Run()
	return nil
}

type runningGateway struct {
	*testkit.Gateway
	certificates []*x509.Certificate // for Chromium to trust
}

// startGateway runs a gateway until it is stopped or the test ends.
func startGateway(t *testing.T, options gateway.Options) *runningGateway {
	t.Helper()
	options.Upstream, options.ShutdownGrace = cluster.Admin(), 100*time.Millisecond
	g := testkit.StartGateway(t, options)
	certificates, err := certutil.CertsFromFile(g.CAFile())
	must(t, err)
	return &runningGateway{g, certificates}
}

// servePage serves the page from an origin of its own.
func servePage(t *testing.T) *httptest.Server {
	site := httptest.NewServer(http.FileServer(http.Dir(".")))
	t.Cleanup(site.Close)
	return site
}

// servePageWith serves the page and the gateway's API from one origin, as an ingress would.
func servePageWith(t *testing.T, g *runningGateway) *httptest.Server {
	t.Helper()
	target, err := url.Parse(g.URL())
	must(t, err)
	ingress := httputil.NewSingleHostReverseProxy(target) // keeps the Host header
	ingress.Transport, err = rest.TransportFor(&rest.Config{
		TLSClientConfig: rest.TLSClientConfig{CAFile: g.CAFile(), NextProtos: []string{"http/1.1"}},
	})
	must(t, err)
	routes := http.NewServeMux()
	routes.Handle("/", http.FileServer(http.Dir(".")))
	routes.Handle("/apis/", ingress)
	site := httptest.NewTLSServer(routes)
	t.Cleanup(site.Close)
	return site
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	if wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		return holds(), nil
	}) != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
