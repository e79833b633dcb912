package upstream

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"
)

// An Identity says as whom a request is forwarded. The zero value is anonymous.
type Identity struct {
	// Token and Impersonation are what a caller presented. They travel on a
	// connection that has none of the gateway's credentials.
	Token         string
	Impersonation http.Header
	// LikelyRefused says that the upstream will probably not accept Token.
	LikelyRefused bool

	// User is a caller that the gateway has authenticated itself and now
	// impersonates. If it is set, the other fields are ignored.
	User user.Info
}

// As returns a transport that sends requests to the upstream with this identity
// and no other. Only the path and query of a request's URL count. Those with the same
// RemoteAddr take the same connection.
func (c *Client) As(id Identity) http.RoundTripper { return forwarder{c, id} }

type forwarder struct {
	client *Client
	id     Identity
}

func (f forwarder) RoundTrip(req *http.Request) (*http.Response, error) {
	// A server that is running may answer this caller, although it keeps the gateway waiting.
	if !f.client.isRunning() {
		if err := f.client.Away(); err != nil {
			return nil, err
		}
	}
	// Credentials are set here, at the last step, so that no header a caller
	// names in Connection can take them off again.
	req = req.Clone(req.Context())
	req.Host, req.URL = "", f.client.resolve(req.URL)
	maps.DeleteFunc(req.Header, func(name string, _ []string) bool { return carriesIdentity(name) })

	via := f.client.plain
	if f.id.User != nil {
		via = f.client.impersonating
	}
	var next http.RoundTripper = roundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, _, err := via.http2.roundTrip(req, via.http2.forConnection(req.RemoteAddr))
		return resp, err
	})
	// kube-apiserver shuts down an HTTP/2 connection that has carried an anonymous
	// request or a refused one, which would disturb the other callers on it.
	if req.Header.Get("Upgrade") != "" || f.id.LikelyRefused || f.id.User == nil && f.id.Token == "" {
		next = via.http1
	} else if err := makeRepeatable(req); err != nil {
		return nil, err
	}
	next = watchCounter{next, &f.client.watches}

	if isPlainNode(f.id.User) {
		return f.client.impersonateNode(f.id.User, next, req)
	} else if f.id.User != nil {
		return impersonate(f.id.User, next, req)
	}
	maps.Copy(req.Header, f.id.Impersonation)
	if f.id.Token != "" {
		req.Header.Set("Authorization", "Bearer "+f.id.Token)
	}
	return next.RoundTrip(req)
}

// makeRepeatable reads a small body ahead, so that the transport can send it again
// if the upstream was shutting the connection down and never saw the request.
func makeRepeatable(req *http.Request) error {
	if req.ContentLength <= 0 || req.ContentLength > MaxRepeatableSize {
		return nil
	}
	body, err := io.ReadAll(req.Body)
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	req.Body, _ = req.GetBody()
	return err
}

func carriesIdentity(header string) bool {
	header = strings.ToLower(header)
	return header == "authorization" || strings.HasPrefix(header, "impersonate-") || strings.HasPrefix(header, "x-remote-")
}

// resolve leaves the path as the caller spelled it. Cleaning it could turn it
// into another request than the one that was parsed here.
func (c *Client) resolve(u *url.URL) *url.URL {
	target := *c.base
	target.Path = strings.TrimSuffix(c.base.Path, "/") + u.Path
	target.RawPath = strings.TrimSuffix(c.base.EscapedPath(), "/") + u.EscapedPath()
	target.RawQuery = u.RawQuery
	return &target
}

// Forward passes a request to the upstream and streams the answer back, upgrades
// included. If the upstream gave no answer it returns why, having written nothing.
func (c *Client) Forward(w http.ResponseWriter, r *http.Request, id Identity) (err error) {
	proxy := httputil.ReverseProxy{
		Transport: c.As(id),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery // even the parts that do not parse
			r.Out.Header["X-Forwarded-For"] = r.In.Header["X-Forwarded-For"]
		},
		ModifyResponse: func(resp *http.Response) error {
			// What the gateway has already said of the answer stands.
			for name := range w.Header() {
				delete(resp.Header, name)
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) { err = cause },
		ErrorLog:     slog.NewLogLogger(logr.ToSlogHandler(klog.FromContext(r.Context()).V(2)), slog.LevelInfo),
	}
	proxy.ServeHTTP(w, r)
	return err
}

// Accepts reports whether the upstream takes a token, which it may although a TokenReview
// does not: a proxy in front of the cluster can have tokens of its own.
func (c *Client) Accepts(ctx context.Context, token string) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: "/api"}, Header: http.Header{}}
	resp, err := c.As(Identity{Token: token, LikelyRefused: true}).RoundTrip(req.WithContext(ctx))
	if err == nil {
		err = ResponseError(resp)
	}
	switch {
	case IsOutage(err):
		return false, err
	default:
		return !apierrors.IsUnauthorized(err), nil
	}
}
