package top

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/kube/status"
)

// statusTimeout is the default of --request-timeout. A gateway whose upstream has just gone may
// need half of this time to find that out before it answers.
const statusTimeout = 10 * time.Second

// A statusClient reads a gateway's status route.
type statusClient struct {
	http      *http.Client
	host, url string
}

// errNotAGateway is what a server with no status route gives, such as kube-apiserver.
var errNotAGateway = errors.New("not a kubefan gateway")

func newStatusClient(config *rest.Config) (*statusClient, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	return &statusClient{http: client, host: config.Host, url: base.JoinPath(status.Path).String()}, err
}

func (c *statusClient) fetch(ctx context.Context) (*overview, error) {
	s, err := c.status(ctx)
	if err != nil {
		return nil, err
	}
	return &overview{Status: *s}, nil
}

func (c *statusClient) status(ctx context.Context) (*status.Status, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return nil, fmt.Errorf("cannot trust %s: %w; give the gateway's --certificate-authority and, through a port-forward, its --tls-server-name", c.host, errors.Unwrap(err))
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", c.host, errors.Unwrap(err))
	}
	defer resp.Body.Close()

	fromKubefan := resp.Header.Get(status.SourceHeader) == status.SourceMirror
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound, !fromKubefan && (code == http.StatusForbidden || code == http.StatusOK):
		return nil, fmt.Errorf("%s is %w that serves %s", c.host, errNotAGateway, status.Path)
	case code == http.StatusForbidden:
		return nil, fmt.Errorf(`%s; it takes a ClusterRoleBinding to a ClusterRole with the rule {nonResourceURLs: [%q], verbs: ["get"]}`, errorMessageOf(resp), status.Path)
	case code != http.StatusOK:
		return nil, fmt.Errorf("%s gave no status: %s", c.host, errorMessageOf(resp))
	}
	current := &status.Status{}
	if err := json.NewDecoder(resp.Body).Decode(current); err != nil {
		return nil, fmt.Errorf("cannot read the status of %s: %w", c.host, err)
	}
	return current, nil
}

// errorMessageOf returns the message of a Status, or else the HTTP status.
func errorMessageOf(resp *http.Response) string {
	var failure metav1.Status
	_ = json.NewDecoder(resp.Body).Decode(&failure)
	return cmp.Or(failure.Message, resp.Status)
}
