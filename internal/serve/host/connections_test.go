package host

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

func TestConnectionPastTheLimitGets429UntilAnotherCloses(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		limit := newConnectionLimit(budget.New(0, "--memory-limit"))
		limit.limit = 1
		server := httptest.NewUnstartedServer(limit.refuseExcess(routes.NewServer(routes.Options{}), http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		server.EnableHTTP2, server.Config.ConnContext, server.Config.ConnState = http2, limit.admit, limit.track
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		t.Cleanup(server.Close)
		newClient := func() *http.Client {
			return &http.Client{Transport: server.Client().Transport.(*http.Transport).Clone()}
		}
		expect := func(c *http.Client, path string, want int, open int64) {
			t.Helper()
			resp, err := c.Get(server.URL + path)
			if err != nil {
				t.Fatal(err)
			}
			if _ = resp.Body.Close(); resp.StatusCode != want || (resp.Header.Get("Retry-After") != "") != (want != http.StatusOK) {
				t.Errorf("%s over %s got %s with %v, want %d", path, resp.Proto, resp.Status, resp.Header, want)
			}
			awaitOpen(t, limit, open)
		}

		first, second := newClient(), newClient()
		expect(first, "/api", http.StatusOK, 1)
		expect(second, "/api", http.StatusTooManyRequests, 1)
		expect(second, "/livez", http.StatusOK, 1)
		expect(first, "/api", http.StatusOK, 1)

		var silent []net.Conn
		for range maxExcess + 10 {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			silent = append(silent, conn)
		}
		expect(second, "/livez", http.StatusOK, maxExcess) // in place of the oldest
		for _, conn := range silent {
			_ = conn.Close()
		}

		first.CloseIdleConnections()
		awaitOpen(t, limit, 0)
		expect(second, "/api", http.StatusOK, 1)
		second.CloseIdleConnections()
	}
}

func awaitOpen(t *testing.T, limit *connectionLimit, want int64) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, 2*excessLifetime, true, func(context.Context) (bool, error) { return limit.open.Load() == want, nil })
	if err != nil {
		t.Fatalf("%d connections count as open, want %d", limit.open.Load(), want)
	}
}
