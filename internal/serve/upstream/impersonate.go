package upstream

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/transport"
)

// impersonate sends a request as u, over a transport with the gateway's credentials.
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
	refusal := StatusError(body, resp.StatusCode)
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

func (c *Client) impersonateNode(node user.Info, next http.RoundTripper, req *http.Request) (*http.Response, error) {
	// Only the first requests wait for a check. Later ones use the last answer meanwhile.
	grant := &c.nodeGrant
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
