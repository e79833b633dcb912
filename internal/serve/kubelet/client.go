// Package kubelet fetches logs and statistics from one kubelet, for a caller.
//
// A Client has no credential of its own. A request carries the caller's token and
// nothing else of the caller's, and goes only to a server whose certificate verifies.
package kubelet

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	certutil "k8s.io/client-go/util/cert"
)

const (
	connectTimeout = 10 * time.Second
	summaryTimeout = time.Minute
	maxSummarySize = 32 << 20
	maxRefusalSize = 4 << 10
)

// A Client reaches a kubelet. It is safe for concurrent use.
type Client struct {
	base      *url.URL
	transport *http.Transport // used bare, so that no redirect is followed
}

// New returns a client of the kubelet at address, whose certificate caFile vouches for.
func New(address, caFile string) (*Client, error) {
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || strings.TrimSuffix(address, "/") != "https://"+base.Host {
		return nil, fmt.Errorf("--kubelet-url must be https://HOST:PORT, since callers' tokens are sent there, not %q", address)
	}
	if caFile == "" {
		return nil, errors.New("--kubelet-url needs --kubelet-certificate-authority, to verify the server that callers' tokens are sent to")
	}
	roots, err := certutil.NewPool(caFile)
	if err != nil {
		return nil, fmt.Errorf("--kubelet-certificate-authority: %w", err)
	}
	return &Client{base: base, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}, nil
}

// Close drops the connections that are not in use.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// get returns the body of a 200, or a status about the named object.
func (c *Client) get(ctx context.Context, token, path string, query url.Values, about schema.GroupResource, name string) (io.ReadCloser, error) {
	if token == "" {
		return nil, apierrors.NewForbidden(about, name, errors.New("the kubelet is asked with the caller's own token, and a client certificate cannot be passed on; use a token"))
	}
	target := url.URL{Scheme: c.base.Scheme, Host: c.base.Host, Path: path, RawQuery: query.Encode()}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, unavailable(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}

	defer func() { _ = resp.Body.Close() }()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxRefusalSize))
	said := strings.TrimSpace(string(body))
	switch resp.StatusCode {
	case http.StatusBadRequest:
		return nil, apierrors.NewBadRequest(said)
	case http.StatusNotFound:
		return nil, apierrors.NewNotFound(about, name)
	case http.StatusUnauthorized, http.StatusForbidden:
		// A 401 would tell the caller that this server had refused its token.
		return nil, apierrors.NewForbidden(about, name, fmt.Errorf("the kubelet refused the caller's token: %s", said))
	default:
		return nil, apierrors.NewInternalError(fmt.Errorf("the kubelet answered %s: %s", resp.Status, said))
	}
}

func unavailable(cause error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan cannot get an answer from the kubelet: %v", cause))
}

// A Summary is /stats/summary as the kubelet wrote it, so that newer fields survive.
type Summary struct {
	Node json.RawMessage `json:"node"`
	Pods json.RawMessage `json:"pods"`
}

// Summary returns the statistics of the kubelet, which must be that of the node.
func (c *Client) Summary(ctx context.Context, token string, about schema.GroupResource, node string) (summary Summary, _ error) {
	ctx, cancel := context.WithTimeout(ctx, summaryTimeout)
	defer cancel()
	body, err := c.get(ctx, token, "/stats/summary", nil, about, node)
	if err != nil {
		return summary, err
	}
	defer func() { _ = body.Close() }()
	if err := json.NewDecoder(io.LimitReader(body, maxSummarySize)).Decode(&summary); err != nil {
		return summary, unavailable(err)
	}
	if theirs := gjson.GetBytes(summary.Node, "nodeName").Str; theirs != node {
		return summary, unavailable(fmt.Errorf("--kubelet-url is not the kubelet of %s", node))
	}
	return summary, nil
}
