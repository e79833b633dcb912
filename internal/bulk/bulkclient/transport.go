// Package bulkclient is an HTTP transport that answers watch requests from the
// channels of a bulk socket.
//
// One request is one channel, and its response is what the server would have sent
// on a connection of its own. Nothing is resumed here: when a channel or its socket
// ends, so does the body. The caller's next request then comes down through
// client-go's wrappers again, which is how it gets a fresh credential.
package bulkclient

import (
	"errors"
	"net/http"
	"reflect"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// errOrdinary says that a watch cannot go on a socket, though it may well succeed
// as an ordinary request.
var errOrdinary = errors.New("the watch needs an ordinary request")

// Wrap returns a transport that puts watches on the pool's sockets, and leaves
// every other request to base. It belongs below whatever adds credentials to a
// request, since it tells callers apart by their headers.
func (p *Pool) Wrap(base http.RoundTripper) http.RoundTripper {
	if _, wrapped := base.(*transport); wrapped {
		return base
	}
	if !reflect.ValueOf(base).Comparable() {
		base = &comparableTransport{base}
	}
	return &transport{pool: p, base: base}
}

type transport struct {
	pool *Pool
	base http.RoundTripper
}

var _ utilnet.RoundTripperWrapper = (*transport)(nil)

func (t *transport) WrappedRoundTripper() http.RoundTripper { return t.base }

func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	endpoint, watch := parseWatch(r)
	if watch == nil {
		return t.base.RoundTrip(r)
	}
	s, release, err := t.pool.acquire(identify(t.base, endpoint, r), r)
	if err != nil {
		return nil, err
	}
	response, err := s.watch(r, watch, release)
	if errors.Is(err, errOrdinary) {
		return t.base.RoundTrip(r)
	}
	return response, err
}

// A comparableTransport lets a transport such as a function be part of a map's key.
type comparableTransport struct{ http.RoundTripper }

func (c *comparableTransport) WrappedRoundTripper() http.RoundTripper { return c.RoundTripper }
