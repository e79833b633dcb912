package access

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A Caller is whoever made a request. It never changes.
type Caller struct {
	// User is whom the credential names, before any impersonation. It is nil for
	// a token that the cluster could not be asked about: such a request can still
	// be forwarded.
	User user.Info
	// Expires is when the credential does, or zero if that is unknown.
	Expires time.Time

	unverified    error // why User is nil
	authenticated time.Time
	certificates  []*x509.Certificate // as presented
	kind          credentialKind
	token         string
	impersonation http.Header // the Impersonate-* headers, or nil
	address       string      // of the client's host
	id            digest      // of the credential and the impersonation
}

type credentialKind int

const (
	noCredential credentialKind = iota
	tokenCredential
	certificateCredential // the caller's own, or a front proxy's
)

type digest [sha256.Size]byte

// digestOf takes strings, and slices and maps of them.
func digestOf(parts ...any) digest { return sha256.Sum256(fmt.Appendf(nil, "%q", parts)) }

var (
	errUnauthorized = apierrors.NewUnauthorized("Unauthorized")
	anonymous       = &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}
)

// Authenticate returns the caller of r, trying credentials in kube-apiserver's
// order, and removes them from the headers of r. It fails only with a 401.
func (c *Controller) Authenticate(r *http.Request) (*Caller, error) {
	caller := &Caller{authenticated: time.Now(), impersonation: takeImpersonation(r.Header)}
	caller.address, _, _ = net.SplitHostPort(r.RemoteAddr)
	certified, certificateErr := c.certificates.Load().authenticate(r)
	token, tokenErr := takeToken(r)

	switch {
	case certified != nil:
		leaf := r.TLS.PeerCertificates[0]
		caller.kind, caller.certificates, caller.User, caller.Expires = certificateCredential, r.TLS.PeerCertificates, certified, leaf.NotAfter
		caller.id = digestOf("certificate", leaf.Signature, certified.GetName(), certified.GetUID(), certified.GetGroups(), certified.GetExtra(), caller.impersonation)
	case token != "":
		caller.kind, caller.token = tokenCredential, token
		caller.id = digestOf("token", token, caller.impersonation)
		if c.verifyToken(upstream.WithPatience(r.Context(), c.options.Patience), caller); apierrors.IsUnauthorized(caller.unverified) {
			return nil, caller.unverified
		}
	case certificateErr != nil || tokenErr != nil:
		klog.FromContext(r.Context()).V(2).Info("Refused a credential", "certificate", certificateErr, "token", tokenErr)
		return nil, errUnauthorized
	default:
		caller.User, caller.id = anonymous, digestOf("anonymous", caller.impersonation)
	}
	return caller, nil
}

// verifyToken fills in whom the token of a new Caller names, or else why that is unknown.
func (c *Controller) verifyToken(ctx context.Context, caller *Caller) {
	known, err := c.identify(ctx, caller)
	if caller.unverified = err; known != nil {
		// Share the token's memory with the other requests that carry it.
		caller.token, caller.User, caller.Expires, caller.unverified = known.token, known.user, known.expires, nil
	} else if errors.Is(err, upstream.ErrSlow) {
		// A watch may yet be served once the review ends. An unverified expiry can only shorten it.
		claims := claimsOf(caller.token)
		caller.Expires = claims.expiry()
	}
}

// Verify returns the caller with its User, or fails with a status. Authenticate does not wait
// for a slow review, since most requests can be forwarded without it. Verify does.
func (c *Controller) Verify(ctx context.Context, caller *Caller) (*Caller, error) {
	if !errors.Is(caller.unverified, upstream.ErrSlow) {
		return caller, caller.unverified
	}
	verified := *caller
	if c.verifyToken(ctx, &verified); verified.unverified == nil {
		// The audit event was begun with no user, and that field cannot be set afterwards.
		audit.AddAuditAnnotation(ctx, "kubefan.io/user", verified.User.GetName())
	}
	return &verified, verified.unverified
}

// currentUser returns whom a caller's credential names now, for a request that may come long
// after the caller was authenticated, as a channel on a bulk socket does.
func (c *Controller) currentUser(ctx context.Context, caller *Caller) (user.Info, error) {
	if time.Since(caller.authenticated) <= disputedDecisionAge {
		return caller.User, nil
	}
	u, _, err := c.reauthenticate(ctx, caller)
	if u != nil {
		return u, nil
	}
	return nil, err
}

// reauthenticate checks a caller's credential again, and returns whom it names and as of
// when. If the upstream is away it returns that error, beside an earlier answer if there is one.
func (c *Controller) reauthenticate(ctx context.Context, caller *Caller) (_ user.Info, asOf time.Time, _ error) {
	switch {
	case caller.kind == tokenCredential:
		known, err := c.identify(ctx, caller)
		if known == nil {
			return nil, asOf, err
		}
		return known.user, known.asked, err
	case caller.kind == certificateCredential && !c.certificates.Load().stillTrusts(caller):
		return nil, asOf, errUnauthorized
	default:
		return caller.User, time.Now(), nil
	}
}

func takeImpersonation(header http.Header) http.Header {
	var taken http.Header
	for name, values := range header {
		if strings.HasPrefix(name, "Impersonate-") {
			if taken == nil {
				taken = http.Header{}
			}
			taken[name] = values
			delete(header, name)
		}
	}
	return taken
}

// takeToken removes the bearer token from both of the places that it can be in.
func takeToken(r *http.Request) (token string, err error) {
	capture := authenticator.TokenFunc(func(_ context.Context, found string) (*authenticator.Response, bool, error) {
		token = found
		return nil, true, nil
	})
	_, _, err = websocket.NewProtocolAuthenticator(capture).AuthenticateRequest(r)
	if _, ok, _ := bearertoken.New(capture).AuthenticateRequest(r); ok {
		err = nil // the header comes first
	}
	return token, err
}

// Anonymous reports whether the caller presented no credential. Only the cluster
// knows whether it admits such callers at all.
func (c *Caller) Anonymous() bool { return c.kind == noCredential }

// DelegatesImpersonation reports whether the caller acts as another user, and whether it may is
// for the upstream to decide when its request is forwarded. That is so for a token, which travels with it.
func (c *Caller) DelegatesImpersonation() bool {
	return c.impersonation != nil && c.kind == tokenCredential
}

// ID is the same for two requests only if they have the same credential and impersonation.
func (c *Caller) ID() [sha256.Size]byte { return c.id }

// Flow names whom a request is counted against for limits and fairness. The pods of one service
// account count apart, and so do tokens that could not be reviewed. Anonymous callers count by address.
func (c *Caller) Flow() string {
	switch {
	case c.Anonymous():
		return c.addressFlow()
	case c.User == nil:
		return fmt.Sprintf("the token with the digest %x", c.id[:6])
	default:
		return flowOf(c.User)
	}
}

func (c *Caller) addressFlow() string { return "address " + c.address }

func flowOf(u user.Info) string {
	if pod := u.GetExtra()[serviceaccount.PodNameKey]; len(pod) > 0 {
		return fmt.Sprintf("user %q in pod %q", u.GetName(), pod[0])
	}
	return fmt.Sprintf("user %q", u.GetName())
}

const nodeUserPrefix = "system:node:"

// NodeName returns the name of the node that u is, or "" if it is not a node.
func NodeName(u user.Info) string {
	if name, ok := strings.CutPrefix(u.GetName(), nodeUserPrefix); ok && slices.Contains(u.GetGroups(), user.NodesGroup) {
		return name
	}
	return ""
}
