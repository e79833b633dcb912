package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"
)

// An endpoint is one server as one caller reaches it. It sends requests as
// they are given: no retries, no redirects and no decompression.
type endpoint struct {
	config *rest.Config
	client *http.Client
}

func newEndpoint(config *rest.Config) (*endpoint, error) {
	config = rest.CopyConfig(config)
	config.DisableCompression = true
	config.UserAgent = "kubefan-e2e"
	// A dialer of its own stops client-go from sharing connections between endpoints.
	config.Dial = new(net.Dialer).DialContext
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	return &endpoint{config: config, client: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// connect returns an endpoint that lasts until the test ends.
func connect(t testing.TB, config *rest.Config) *endpoint {
	t.Helper()
	e, err := newEndpoint(config)
	must(t, err)
	t.Cleanup(e.close)
	return e
}

// overHTTP1 returns the caller's configuration with HTTP/2 turned off.
func overHTTP1(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.NextProtos = []string{"http/1.1"}
	return config
}

func (e *endpoint) close() { utilnet.CloseIdleConnectionsFor(e.client.Transport) }

// begin returns as soon as the response's header has arrived.
func (e *endpoint) begin(ctx context.Context, r request) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, r.method, e.config.Host+r.uri(), strings.NewReader(r.body))
	if err != nil {
		return nil, err
	}
	req.Header = r.header.Clone()
	return e.client.Do(req)
}

// send reads the whole answer. Unlike do, it may be called from any goroutine.
func (e *endpoint) send(ctx context.Context, r request) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := e.begin(ctx, r)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return answer{}, fmt.Errorf("%s: %w", r, err)
	}
	return answer{status: response.StatusCode, header: response.Header, body: body}, nil
}

func (e *endpoint) do(t testing.TB, r request) answer {
	t.Helper()
	a, err := e.send(t.Context(), r)
	must(t, err)
	return a
}

// An answer is an HTTP response that has been read. For a watch that is still open, body is
// empty.
type answer struct {
	status int
	header http.Header
	body   document
}

func (a answer) String() string {
	return fmt.Sprintf("%d from %q: %.600s", a.status, a.source(), a.body)
}

func (a answer) expectStatus(t testing.TB, want int) answer {
	t.Helper()
	if a.status != want {
		t.Fatalf("got %s, want status %d", a, want)
	}
	return a
}

// A source is a value of X-Kubefan-Source.
type source string

const (
	fromMirror   source = "mirror"
	fromUpstream source = "upstream"
	// fromEither accepts both sources, for a request where the gateway is free to choose.
	fromEither source = "mirror or upstream"
)

func (a answer) source() source { return source(a.header.Get("X-Kubefan-Source")) }

func (a answer) checkSource(want source) error {
	got := a.source()
	if got == want || want == fromEither && (got == fromMirror || got == fromUpstream) {
		return nil
	}
	return fmt.Errorf("X-Kubefan-Source is %q, want %s", got, want)
}
