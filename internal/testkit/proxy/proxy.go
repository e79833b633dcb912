// Package proxy comes between a client and a Kubernetes API server in a test, to count
// what passes and to inject faults. It listens on loopback only.
//
// A [Proxy] works on HTTP requests. It runs inside the client, through [Proxy.Wrap], or as
// a server of its own, through [Proxy.Serve]. A [Link] works on TCP connections, so client
// certificates pass through it, but it cannot tell one request from another.
//
// Each Proxy and each Link leads to one server at a time, and a test may have many.
package proxy

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/transport"
)

// A Proxy passes requests on, unless the test has told it otherwise. The zero value works,
// and its methods may be called at any time from any goroutine.
//
// A request meets these in order: Count, Intercept, Fail, Hold, and then the server.
// Its answer meets Rewrite, Delay, Stall and Cut.
type Proxy struct {
	// Rewrite, if set, replaces each frame of a watch, and the whole body of any other
	// answer. To drop a frame, it returns nothing. If it blocks, the rest of that answer waits.
	Rewrite func(r *http.Request, frame []byte) []byte
	// Delay makes all that a watch receives arrive this much later, at an undiminished rate.
	Delay time.Duration

	holds, stalls pauses

	mu        sync.Mutex      // guards the fields below
	requests  []*http.Request // only appended to
	streams   []*stream       // only appended to
	intercept Interception
	fail      func(*http.Request) error
}

// An Interception sees a request before the server does, and may change it or block. It
// reports whether it has answered in the server's place.
type Interception func(http.ResponseWriter, *http.Request) (answered bool)

// Intercept replaces the interception of later requests. nil removes it.
func (p *Proxy) Intercept(intercept Interception) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.intercept = intercept
}

// Fail keeps from the server each later request for which fail returns an error. The client
// gets that error under Wrap, and 502 under Serve. nil removes the function.
func (p *Proxy) Fail(fail func(*http.Request) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fail = fail
}

// Hold makes matching requests wait, before they reach the server, until release is called.
func (p *Proxy) Hold(match Match) (release func()) { return p.holds.add(match) }

// Count returns how many matching requests have arrived, whatever became of them.
func (p *Proxy) Count(match Match) (n int) {
	p.mu.Lock()
	requests := slices.Clip(p.requests)
	p.mu.Unlock()
	for _, r := range requests {
		if match(r) {
			n++
		}
	}
	return n
}

// Wrap puts the proxy inside a client, as in config.Wrap(p.Wrap). There, the client gets
// the answer of an Interception only once that has returned.
func (p *Proxy) Wrap(next http.RoundTripper) http.RoundTripper {
	return RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(r.Context()) // a RoundTripper must not change its caller's request
		answer := httptest.NewRecorder()
		if !p.receive(answer, r) {
			return p.forward(next, r)
		}
		response := answer.Result()
		response.Request = r
		return response, nil
	})
}

// Intercepting returns an argument for config.Wrap, for a test that needs only one Interception.
func Intercepting(intercept Interception) transport.WrapperFunc {
	return (&Proxy{intercept: intercept}).Wrap
}

// receive records a request, and offers it to the interception.
func (p *Proxy) receive(w http.ResponseWriter, r *http.Request) (answered bool) {
	record := &http.Request{Method: r.Method, URL: new(*r.URL), Header: r.Header.Clone()}
	p.mu.Lock()
	p.requests = append(p.requests, record)
	intercept := p.intercept
	p.mu.Unlock()
	return intercept != nil && intercept(w, r)
}

// forward sends a request to the server, and returns an answer that the proxy can still affect.
func (p *Proxy) forward(server http.RoundTripper, r *http.Request) (*http.Response, error) {
	p.mu.Lock()
	fail := p.fail
	p.mu.Unlock()
	if fail != nil {
		if err := fail(r); err != nil {
			return nil, err
		}
	}
	if err := p.holds.wait(r); err != nil {
		return nil, err
	}
	if p.Rewrite != nil {
		r.Header.Del("Accept-Encoding") // Rewrite must see the answer uncompressed
	}

	response, err := server.RoundTrip(r)
	switch {
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusSwitchingProtocols, response.StatusCode == http.StatusOK && IsWatch(r):
		p.openStream(r, response)
	case p.Rewrite != nil:
		if err := p.rewriteBody(r, response); err != nil {
			return nil, err
		}
	}
	return response, nil
}

// A RoundTripperFunc is a function as an http.RoundTripper.
type RoundTripperFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
