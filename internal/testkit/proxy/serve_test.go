package proxy

import (
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"k8s.io/client-go/rest"
)

func clientFor(t *testing.T, config *rest.Config) *http.Client {
	client, err := rest.HTTPClientFor(config)
	must(t, err)
	return client
}

func TestServedProxyPassesOnTheCallersTokenAndAddsNone(t *testing.T) {
	server := StartTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Authorization"))
	}))
	config := new(Proxy).Serve(t, ConfigFor(server, &rest.Config{BearerToken: "first"}))

	for token, want := range map[string]string{"second": "Bearer second", "": ""} {
		config.BearerToken = token
		response, err := clientFor(t, config).Get(config.Host)
		must(t, err)
		if got, err := io.ReadAll(response.Body); err != nil || string(got) != want {
			t.Errorf("the server saw %q (%v), want %q", got, err, want)
		}
		response.Body.Close()
	}
}

func TestServedProxyCarriesAWebSocketUntilItIsCut(t *testing.T) {
	echo := StartTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, err := websocket.Accept(w, r, nil); err == nil {
			defer func() { _ = socket.CloseNow() }()
			conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
			_, _ = io.Copy(conn, conn)
		}
	}))
	p := new(Proxy)
	config := p.Serve(t, ConfigFor(echo, &rest.Config{}))
	socket, _, err := websocket.Dial(t.Context(), config.Host, &websocket.DialOptions{HTTPClient: clientFor(t, config)})
	must(t, err)
	defer func() { _ = socket.CloseNow() }()

	must(t, socket.Write(t.Context(), websocket.MessageText, []byte("a")))
	if _, got, err := socket.Read(t.Context()); err != nil || string(got) != "a" || p.Open(IsUpgrade) != 1 {
		t.Fatalf("read %q (%v) with %d sockets open, want the echo on one", got, err, p.Open(IsUpgrade))
	}
	p.Cut(IsUpgrade)
	if _, got, err := socket.Read(t.Context()); err == nil {
		t.Errorf("read %q from a socket that was cut", got)
	}
}
