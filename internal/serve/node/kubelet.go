package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const (
	connectTimeout = 10 * time.Second
	maxRefusalSize = 4 << 10
)

// A kubeletClient fetches logs and statistics from one kubelet, for a caller. It is safe
// for concurrent use.
//
// It has no credential of its own. A request carries the caller's token and nothing else
// of the caller's, and goes only to a server whose certificate verifies.
type kubeletClient struct {
	base      *url.URL
	transport *http.Transport // used bare, so that no redirect is followed
}

// newKubeletClient returns a client of the kubelet at address, whose certificate caFile vouches for.
func newKubeletClient(address, caFile string) (*kubeletClient, error) {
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
	return &kubeletClient{base: base, transport: &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots},
		TLSHandshakeTimeout: connectTimeout,
		IdleConnTimeout:     time.Minute,
		DisableCompression:  true,
	}}, nil
}

// close drops the connections that are not in use.
func (c *kubeletClient) close() { c.transport.CloseIdleConnections() }

// get returns the body of a 200, or a status about the named object.
func (c *kubeletClient) get(ctx context.Context, token, path string, query url.Values, about schema.GroupResource, name string) (io.ReadCloser, error) {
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
		return nil, kubeletUnavailable(err)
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
	case http.StatusUnprocessableEntity:
		// The kubelet alone checks a log's stream, and does not say which option is wrong.
		return nil, apierrors.NewGenericServerResponse(resp.StatusCode, http.MethodGet, about, name, said, 0, true)
	case http.StatusNotFound:
		return nil, apierrors.NewNotFound(about, name)
	case http.StatusUnauthorized, http.StatusForbidden:
		// A 401 would tell the caller that this server had refused its token.
		return nil, apierrors.NewForbidden(about, name, fmt.Errorf("the kubelet refused the caller's token: %s", said))
	default:
		return nil, apierrors.NewInternalError(fmt.Errorf("the kubelet answered %s: %s", resp.Status, said))
	}
}

func kubeletUnavailable(cause error) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan cannot get an answer from the kubelet: %v", cause))
}

// tokenForKubelet authorizes a request, and returns the caller's token if it has one.
func (n *Node) tokenForKubelet(r *reads.Request) (string, error) {
	lease, err := n.access.Authorize(r.Context(), r.Caller, r.Info, nil, nil)
	if err != nil {
		return "", err
	}
	defer lease.Release()
	// Grace in an outage covers only what had not changed when the lease lapsed.
	if until, _ := lease.ConfirmedUntil(); !until.After(time.Now()) {
		return "", upstream.Unavailable(errors.New("the caller's access cannot be confirmed"))
	}
	identity, err := n.access.Identity(r.Context(), r.Caller, r.Info)
	return identity.Token, err
}
