package upstream

import (
	"context"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// HasConstrainedImpersonation reports whether the cluster has that feature gate on. No API
// says, so it asks to impersonate a group without a user. kube-apiserver refuses that before
// it authorizes anything, and the filter that the gate selects has its own words for it.
// Any other refusal counts as off, which allows less.
func (c *Client) HasConstrainedImpersonation() (bool, error) {
	if err := c.Away(); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, RequestTimeout)
	defer cancel()
	resp, err := c.getWith(ctx, c.own, "/version", nil, http.Header{authenticationv1.ImpersonateGroupHeader: {"kubefan-feature-check"}})
	switch c.Observe(err); {
	case err == nil:
		return false, resp.Body.Close()
	case IsOutage(err) || apierrors.IsTooManyRequests(err):
		return false, err
	default:
		return strings.HasSuffix(err.Error(), "without impersonating a user name"), nil
	}
}
