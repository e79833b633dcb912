// Package upstream holds the connections to kube-apiserver, or to another gateway. It
// makes kubefan's own requests, forwards those of callers, and knows whether the
// upstream answers at all.
//
// The main hazard is lending the gateway's rights to a caller. A Client therefore
// keeps two kinds of request apart. Its own are built here from a resource's path and options,
// and never from a caller's URL. Everything else goes through As, with an Identity.
package upstream

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/connrotation"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// RequestTimeout bounds the gateway's own small requests. Beyond it the upstream
// counts as away.
const RequestTimeout = 5 * time.Second

// StreamWindow bounds what is buffered of a forwarded answer for a caller who reads slowly, in
// bytes. With the default of 4 MiB, 256 such streams would use up their connection's window.
const StreamWindow = 512 << 10

// MaxRepeatableSize is the largest body of a forwarded request that is kept in memory, so that
// it can be sent again. It is the largest that kube-apiserver accepts.
const MaxRepeatableSize = 3 << 20

// A Client reaches the upstream. It is safe for concurrent use.
type Client struct {
	base   *url.URL
	config *rest.Config
	dialer *connrotation.Dialer

	// Forwarded requests have connections of their own, so that a caller who
	// stops reading cannot use up the flow-control window that mirrors need.
	own                  http.RoundTripper // counts, and sends on ownLanes
	ownLanes             *ownLanes
	plain, impersonating route

	nodeGrant nodeGrant

	watches   atomic.Int64
	health    health
	isGateway atomic.Bool // whether an answer has shown the upstream to be another kubefan

	ctx  context.Context // ends at Close
	stop context.CancelFunc
}

// A route is the transports with the same credentials. Only HTTP/1.1 can upgrade.
type route struct {
	http2 lanes
	http1 http.RoundTripper
}

// How many lanes NewSpreadClient has for its own requests, and for each kind of forwarded one.
const ownLaneCount, forwardLaneCount = 4, 8

// NewClient returns a client with the identity of config, and as few connections as it can do with.
func NewClient(config *rest.Config) (*Client, error) { return newClient(config, 1, 1) }

// NewSpreadClient is NewClient with several connections, which a load balancer can spread over
// its servers. It pings each of them, and leaves a server that hangs or is not ready.
func NewSpreadClient(config *rest.Config) (*Client, error) {
	c, err := newClient(config, ownLaneCount, forwardLaneCount)
	if err == nil {
		go c.monitor()
	}
	return c, err
}

func newClient(config *rest.Config, own, forwarded int) (*Client, error) {
	c := &Client{config: rest.CopyConfig(config)}
	var err error
	if c.base, _, err = rest.DefaultServerUrlFor(config); err != nil {
		return nil, err
	}
	dial := config.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: RequestTimeout, KeepAlive: 30 * time.Second}).DialContext
	}
	c.dialer = connrotation.NewDialer(dial)
	// A config with a dialer shares its transport with no other.
	c.config.Dial = c.dialer.DialContext
	c.config.QPS, c.config.Timeout = -1, 0
	c.config.WarningHandler = rest.NoWarnings{}
	// Compressing would cost the upstream more than all else that it does for a mirror.
	c.config.DisableCompression = true
	if c.config.UserAgent == "" {
		c.config.UserAgent = "kubefan"
	}

	if c.ownLanes, err = newOwnLanes(c.config, own); err != nil {
		return nil, err
	}
	c.own = failureRecorder{watchCounter{c.ownLanes, &c.watches}, &c.health.lastFailure}
	if c.plain, err = newRoute(rest.AnonymousClientConfig(c.config), forwarded); err != nil {
		return nil, err
	}
	if c.impersonating, err = newRoute(c.config, forwarded); err != nil {
		return nil, err
	}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.health.reachable, c.health.confirmOutage = context.WithCancel(c.ctx)
	return c, nil
}

func newRoute(config *rest.Config, count int) (r route, err error) {
	config = rest.CopyConfig(config)
	limitReadAhead := withHTTP2(func(c *http.HTTP2Config) { c.MaxReceiveBufferPerStream = StreamWindow })
	config.WrapTransport = transport.Wrappers(limitReadAhead, config.WrapTransport)
	if r.http2, err = newLanes(config, count); err != nil {
		return r, err
	}
	config.NextProtos = []string{"http/1.1"}
	r.http1, err = rest.TransportFor(config)
	return r, err
}

// Config returns the configuration of a client-go client that acts as the gateway.
func (c *Client) Config() *rest.Config {
	return &rest.Config{Host: c.base.String(), Transport: c.own, QPS: -1, UserAgent: c.config.UserAgent, WarningHandler: rest.NoWarnings{}}
}

// Watches returns how many watches are open on the upstream, forwarded ones included.
func (c *Client) Watches() int { return int(c.watches.Load()) }

// Close drops every connection.
func (c *Client) Close() {
	c.stop()
	c.dialer.CloseAll()
}

// Get makes a request as the gateway. Any answer but a 200 is an error.
func (c *Client) Get(ctx context.Context, path string, query url.Values, accept string) (*http.Response, error) {
	return c.getWith(ctx, c.own, path, query, http.Header{"Accept": {accept}})
}

func (c *Client) getWith(ctx context.Context, via http.RoundTripper, path string, query url.Values, header http.Header) (*http.Response, error) {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header = header
	resp, err := via.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		return nil, ResponseError(resp)
	}
	if resp.Header.Get(status.SourceHeader) != "" {
		c.isGateway.Store(true)
	}
	return resp, nil
}
