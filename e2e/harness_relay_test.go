package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
)

// relayHooks let a test come between a gateway and kube-apiserver. Each may block.
type relayHooks struct {
	// before runs before a request is passed on.
	before func(*http.Request)
	// rewrite sees each response body, or each frame of a watch, and must keep its length.
	rewrite func(*http.Request, []byte) []byte
}

// A relay is a proxy in front of kube-apiserver for callers with tokens.
type relay struct {
	server *httptest.Server

	mu      sync.Mutex // guards the fields below
	watches map[string]watchCount
}

// A watchCount tells how many watches of one path a relay has seen.
type watchCount struct{ started, open int }

func startRelay(t testing.TB, hooks relayHooks) *relay {
	t.Helper()
	upstream := connect(t, cluster.Anonymous())
	target, err := url.Parse(upstream.config.Host)
	must(t, err)
	proxy := &httputil.ReverseProxy{
		Transport:     upstream.client.Transport,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Accept-Encoding")
		},
	}
	if hooks.rewrite != nil {
		proxy.ModifyResponse = hooks.rewriteResponse
	}

	r := &relay{watches: map[string]watchCount{}}
	r.server = startTLSServer(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if isWatch(req) {
			r.count(req.URL.Path, 1, 1)
			defer r.count(req.URL.Path, 0, -1)
		}
		if hooks.before != nil {
			hooks.before(req)
		}
		proxy.ServeHTTP(w, req)
	}))
	return r
}

// startTLSServer serves HTTP/1.1 and HTTP/2 on loopback until the test ends.
func startTLSServer(t testing.TB, handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.EnableHTTP2 = true
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

// adminOf returns the administrator's configuration, pointed at a test's own server.
func adminOf(server *httptest.Server) *rest.Config {
	config := cluster.Admin()
	config.Host = server.URL
	config.TLSClientConfig = rest.TLSClientConfig{
		CAData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
	return config
}

func (r *relay) count(path string, started, open int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches[path] = watchCount{r.watches[path].started + started, r.watches[path].open + open}
}

func (r *relay) watchesOf(path string) watchCount {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watches[path]
}

func isWatch(r *http.Request) bool {
	watching, err := strconv.ParseBool(r.URL.Query().Get("watch"))
	return err == nil && watching
}

func (h relayHooks) rewriteResponse(response *http.Response) error {
	original := response.Body
	if !isWatch(response.Request) || response.StatusCode != http.StatusOK {
		defer original.Close()
		body, err := io.ReadAll(original)
		response.Body = io.NopCloser(bytes.NewReader(h.rewrite(response.Request, body)))
		return err
	}
	protobuf := carriesProtobuf(response.Header)
	reader, writer := io.Pipe()
	response.Body = reader
	go func() {
		defer original.Close()
		writer.CloseWithError(h.rewriteFrames(response.Request, writer, bufio.NewReader(original), protobuf))
	}()
	return nil
}

func (h relayHooks) rewriteFrames(r *http.Request, to io.Writer, from *bufio.Reader, protobuf bool) error {
	for {
		frame, err := readFrame(from, protobuf)
		if err != nil {
			return err
		}
		var length []byte
		if protobuf {
			length = binary.BigEndian.AppendUint32(nil, uint32(len(frame)))
		}
		if _, err := to.Write(append(length, h.rewrite(r, frame)...)); err != nil {
			return err
		}
	}
}
