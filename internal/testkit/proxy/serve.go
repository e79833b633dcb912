package proxy

import (
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// quiet discards the complaints of net/http, which faults are sure to cause.
var quiet = log.New(io.Discard, "", 0)

// Serve runs the proxy as a server until the test ends, and returns a copy of upstream that
// points at it. It passes on each caller's token, but cannot pass on a client certificate.
func (p *Proxy) Serve(t testing.TB, upstream *rest.Config) *rest.Config {
	t.Helper()
	return ConfigFor(StartTLSServer(t, p.Handler(t, upstream)), upstream)
}

// Handler returns the handler of Serve, for a test that puts it in a server of its own.
// It takes the address and the CA from upstream, and none of the credentials.
func (p *Proxy) Handler(t testing.TB, upstream *rest.Config) http.Handler {
	t.Helper()
	target, err := url.Parse(upstream.Host)
	if err != nil {
		t.Fatal(err)
	}
	anonymous := rest.AnonymousClientConfig(upstream)
	anonymous.DisableCompression = true
	anonymous.Dial = new(net.Dialer).DialContext // stops client-go from sharing the connections
	server, err := rest.TransportFor(anonymous)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Cut(Any) // closing an HTTP server does not close its upgraded connections
		utilnet.CloseIdleConnectionsFor(server)
	})

	reverse := &httputil.ReverseProxy{
		Transport:     RoundTripperFunc(func(r *http.Request) (*http.Response, error) { return p.forward(server, r) }),
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		FlushInterval: -1,
		ErrorLog:      quiet,
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !p.receive(w, r) {
			reverse.ServeHTTP(w, r)
		}
	})
}

// StartTLSServer serves a handler over HTTP/1.1 and HTTP/2 until the test ends.
func StartTLSServer(t testing.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = quiet
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

// ConfigFor returns a copy of the caller's configuration that points at a test's own
// server. It keeps the caller's token, but not a client certificate.
func ConfigFor(server *httptest.Server, caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host = server.URL
	config.TLSClientConfig = rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
	return config
}
