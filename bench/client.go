package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
)

const (
	podsPath     = "/api/v1/namespaces/" + podNamespace + "/pods"
	sourceHeader = "X-Kubefan-Source"
)

type encoding string

const (
	jsonEncoding     = encoding(runtime.ContentTypeJSON)
	protobufEncoding = encoding(runtime.ContentTypeProtobuf)
)

// A format is how a client asks for its answer.
type format struct {
	encoding encoding
	gzip     bool
}

// A client is one caller on exactly one HTTP/2 connection.
type client struct {
	server *server
	token  string
	conn   *http.ClientConn
}

func (s *server) tlsConfig() (*tls.Config, error) {
	return rest.TLSConfigFor(&rest.Config{TLSClientConfig: s.tls})
}

func (s *server) connect(ctx context.Context, token string) (*client, error) {
	return s.connectWith(ctx, token, nil)
}

func (s *server) connectWith(ctx context.Context, token string, http2 *http.HTTP2Config) (*client, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{TLSClientConfig: config, Protocols: new(http.Protocols), DisableCompression: true, HTTP2: http2}
	transport.Protocols.SetHTTP2(true)
	conn, err := transport.NewClientConn(ctx, "https", s.address)
	if err != nil {
		return nil, err
	}
	return &client{server: s, token: token, conn: conn}, nil
}

func (c *client) close() { _ = c.conn.Close() }

func (s *server) newRequest(ctx context.Context, token, method, path string, body []byte) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+s.address+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+token)
	return request, nil
}

// request returns the body of an answer, which must be a 200.
func (c *client) request(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	request, err := c.server.newRequest(ctx, c.token, method, path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.conn.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	return readBody(response)
}

func readBody(response *http.Response) ([]byte, error) {
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %.300q", response.Request.URL.RequestURI(), response.Status, body)
	}
	return body, err
}

// readPods starts a list or watch, and checks who answered it.
func (c *client) readPods(ctx context.Context, f format, query url.Values) (*http.Response, error) {
	return c.read(ctx, podsPath, f, query)
}

// read is readPods for any path.
func (c *client) read(ctx context.Context, path string, f format, query url.Values) (*http.Response, error) {
	request, err := c.server.newRequest(ctx, c.token, http.MethodGet, path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", string(f.encoding))
	if f.gzip {
		request.Header.Set("Accept-Encoding", "gzip")
	}
	return c.open(request)
}

// begin returns an answer whose body has yet to be read. It must be a 200 from the server's usual source.
func (c *client) begin(ctx context.Context, path string, accept encoding) (*http.Response, error) {
	request, err := c.server.newRequest(ctx, c.token, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", string(accept))
	return c.open(request)
}

func (c *client) open(request *http.Request) (*http.Response, error) {
	response, err := c.conn.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_, err := readBody(response)
		return nil, err
	}
	if err := c.server.checkSource(response); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

func (s *server) checkSource(response *http.Response) error {
	if source := response.Header.Get(sourceHeader); source != s.source {
		return fmt.Errorf("%s: %s is %q, want %q", response.Request.URL.RequestURI(), sourceHeader, source, s.source)
	}
	return nil
}

// list returns the body of a list as it was sent. It asks for resourceVersion 0,
// which both servers answer from memory.
func (c *client) list(ctx context.Context, f format, fieldSelector string) ([]byte, error) {
	response, err := c.readPods(ctx, f, url.Values{"resourceVersion": {"0"}, "fieldSelector": {fieldSelector}})
	if err != nil {
		return nil, err
	}
	return readBody(response)
}

// unpack undoes the compression of a body. As with kube-apiserver, a small one
// may have none although the client accepts it.
func (f format) unpack(body []byte) ([]byte, error) {
	if !f.gzip || !bytes.HasPrefix(body, []byte("\x1f\x8b")) {
		return body, nil
	}
	reader, err := gzip.NewReader(bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}
