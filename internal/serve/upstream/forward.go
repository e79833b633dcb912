package upstream

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/transport"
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

func impersonate(u user.Info, next http.RoundTripper, req *http.Request) (*http.Response, error) {
	// With no name the request would be the gateway's own. And a header is trimmed
	// on its way, which would turn the group "system:masters " into another.
	values := slices.Concat([]string{u.GetName(), u.GetUID()}, u.GetGroups(), slices.Concat(slices.Collect(maps.Values(u.GetExtra()))...))
	if u.GetName() == "" || slices.ContainsFunc(values, func(v string) bool { return v != strings.TrimSpace(v) }) {
		return nil, apierrors.NewServiceUnavailable("kubefan cannot forward for a user who has no name, or whose name, groups or other attributes have spaces around them")
	}
	as := transport.ImpersonationConfig{UserName: u.GetName(), UID: u.GetUID(), Groups: u.GetGroups(), Extra: u.GetExtra()}
	resp, err := transport.NewImpersonatingRoundTripper(as, next).RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusForbidden {
		return resp, err
	}

	// A refusal of the gateway must not pass for one of the caller.
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxStatusSize))
	refusal := statusError(body, resp.StatusCode)
	if err != nil || strings.Contains(refusal.Error(), " cannot impersonate") {
		_ = resp.Body.Close()
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf(
			"kubefan must impersonate a caller with a client certificate to forward for it, and may not; grant it that, or use a token: %v", cmp.Or(err, refusal)))
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), resp.Body), resp.Body}
	return resp, nil
}

// isPlainNode reports whether kube-apiserver makes the same user of u's name alone, under
// constrained impersonation. Only the certificate's fingerprint, which grants nothing, is lost.
func isPlainNode(u user.Info) bool {
	if u == nil || !strings.HasPrefix(u.GetName(), "system:node:") || u.GetUID() != "" {
		return false
	}
	for key := range u.GetExtra() {
		if key != user.CredentialIDKey {
			return false
		}
	}
	return sets.New(u.GetGroups()...).Equal(sets.New(user.NodesGroup, user.AllAuthenticated))
}

// How old the gateway's knowledge of its own grant may be: usually, and once a node has been
// refused, which may mean that the grant has changed.
const nodeGrantAge, doubtedNodeGrantAge = time.Minute, time.Second

// A nodeGrant remembers in which way the gateway may impersonate a node. The zero value works.
//
// Constrained impersonation takes a node's name and nothing else, and adds the groups itself.
// The plain verb impersonate also takes a name alone, but leaves that user without its groups.
// With both grants kube-apiserver may apply either, so the name goes alone only if the gateway
// has the first and lacks the second.
type nodeGrant struct {
	checks singleflight.Group
	latest atomic.Pointer[nodeGrantCheck]
}

type nodeGrantCheck struct {
	nameAlone bool
	at        time.Time
}

// nodeGrants has the *nodeGrant of each open *Client that has forwarded for a node.
var nodeGrants sync.Map

func (c *Client) nodeGrant() *nodeGrant {
	grant, known := nodeGrants.LoadOrStore(c, &nodeGrant{})
	if !known {
		context.AfterFunc(c.ctx, func() { nodeGrants.Delete(c) })
	}
	return grant.(*nodeGrant)
}

func (c *Client) impersonateNode(node user.Info, next http.RoundTripper, req *http.Request) (*http.Response, error) {
	// Only the first requests wait for a check. Later ones use the last answer meanwhile.
	grant := c.nodeGrant()
	if checked := grant.refresh(c, nodeGrantAge); grant.latest.Load() == nil {
		select {
		case <-checked:
		case <-req.Context().Done():
			return nil, context.Cause(req.Context())
		}
	}
	if grant.latest.Load().nameAlone {
		node = &user.DefaultInfo{Name: node.GetName()}
	}
	resp, err := impersonate(node, next, req)
	if apierrors.IsServiceUnavailable(err) || err == nil && resp.StatusCode == http.StatusForbidden {
		grant.refresh(c, doubtedNodeGrantAge)
	}
	return resp, err
}

// refresh checks the grant in the background, unless the last check is younger than maxAge.
// A check that fails leaves the answer as it was.
func (g *nodeGrant) refresh(c *Client, maxAge time.Duration) <-chan singleflight.Result {
	last := g.latest.Load()
	if last != nil && time.Since(last.at) < maxAge {
		return nil
	}
	return g.checks.DoChan("", func() (any, error) {
		nameAlone, err := c.mayImpersonateOnlyNodes()
		if err != nil {
			nameAlone = last != nil && last.nameAlone
		}
		g.latest.Store(&nodeGrantCheck{nameAlone, time.Now()})
		return nil, nil
	})
}

func (c *Client) mayImpersonateOnlyNodes() (bool, error) {
	ctx, cancel := context.WithTimeout(c.ctx, RequestTimeout)
	defer cancel()
	cluster, err := authorizationclient.NewForConfig(c.Config())
	if err != nil {
		return false, err
	}
	may := func(verb, group, resource string) (bool, error) {
		review, err := cluster.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource},
		}}, metav1.CreateOptions{})
		return err == nil && review.Status.Allowed, err
	}
	if anybody, err := may("impersonate", "", "users"); anybody || err != nil {
		return false, err
	}
	return may("impersonate:arbitrary-node", authenticationv1.GroupName, "nodes")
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
