package proxy

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

// StartTunnel runs an HTTP CONNECT proxy until the test ends, and returns its URL, as for
// HTTPS_PROXY. Whatever a client asks for, it is connected to the address that route
// returns. If nothing listens there, or the address is empty, it gets 502.
func StartTunnel(t testing.TB, route func(*http.Request) (address string)) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := net.Dial("tcp", route(r))
		if err != nil {
			http.Error(w, "nothing serves "+r.Host, http.StatusBadGateway)
			return
		}
		defer far.Close()
		near, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer far.Close()
			_, _ = io.Copy(far, near)
		}()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(server.Close)
	return server.URL
}
