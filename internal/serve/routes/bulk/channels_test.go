package bulk

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

// pipedSocket returns both ends of a WebSocket in memory, where synctest's clock applies.
func pipedSocket(t *testing.T) (server *routes.Socket, client *websocket.Conn) {
	t.Helper()
	serverEnd, clientEnd := net.Pipe()
	s := routes.NewServer(routes.Options{Limits: routes.Limits{StallTimeout: time.Minute}})
	client, _, err := websocket.Dial(t.Context(), "ws://kubefan", &websocket.DialOptions{HTTPClient: &http.Client{
		Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			w := hijackableRecorder{httptest.NewRecorder(), serverEnd}
			s.HTTP(func(w *routes.Response, r *reads.Request) { server = w.AcceptSocket(r, nil) }).ServeHTTP(w, r)
			return &http.Response{StatusCode: w.Code, Header: w.Header(), Body: clientEnd}, nil
		}),
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = client.CloseNow(), server.CloseNow() })
	return server, client
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type hijackableRecorder struct {
	*httptest.ResponseRecorder
	conn net.Conn
}

func (h hijackableRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), bufio.NewWriter(h.conn)), nil
}

func TestOnlyAQuietSocketIsKeptAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, client := pipedSocket(t)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		writer := newChannelWriter(nil, conn, frames.JSON, func(int64) {})
		go writer.run(ctx, time.Time{})
		start := time.Now()
		expect := func(at time.Duration, keepAlive bool) {
			t.Helper()
			_, message, err := client.Read(ctx)
			if err != nil || time.Since(start) != at || (string(message) == "{}") != keepAlive {
				t.Fatalf("got %q (error: %v) after %v; want it after %v, and a keep-alive: %t", message, err, time.Since(start), at, keepAlive)
			}
		}

		expect(30*time.Second, true)
		time.Sleep(20 * time.Second)
		writer.refuse(ctx, 1, routes.ErrShuttingDown)
		expect(50*time.Second, false)
		expect(80*time.Second, true)
		expect(110*time.Second, true)
	})
}
