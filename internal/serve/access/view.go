package access

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unique"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// NodeGroup is the API group in which RBAC grants a pod the view of its own node.
const NodeGroup = "node.kubefan.io"

const nodeUserPrefix = "system:node:"

// A BoundPod is the pod that a service account's token was issued to.
type BoundPod struct {
	Namespace, Name, Node string
	UID                   types.UID
}

// boundPod returns nil unless u is a service account whose token names a pod and its node.
func boundPod(u user.Info) *BoundPod {
	only := func(key string) string {
		if values := u.GetExtra()[key]; len(values) == 1 {
			return values[0]
		}
		return ""
	}
	namespace, _, err := serviceaccount.SplitUsername(u.GetName())
	pod := &BoundPod{namespace, only(serviceaccount.PodNameKey), only(serviceaccount.NodeNameKey), types.UID(only(serviceaccount.PodUIDKey))}
	if err != nil || pod.Name == "" || pod.Node == "" || pod.UID == "" {
		return nil
	}
	return pod
}

// nodeNamed returns the node that u is, or "".
func nodeNamed(u user.Info) string {
	if name, ok := strings.CutPrefix(u.GetName(), nodeUserPrefix); ok && slices.Contains(u.GetGroups(), user.NodesGroup) {
		return name
	}
	return ""
}

// authorizeLocalPod is authorize for a pod in the view of its own node. A refusal
// names the confined grant, so that nobody answers it with the wide one.
func (c *Controller) authorizeLocalPod(ctx context.Context, caller *Caller, u user.Info, info *request.RequestInfo, asking func(check)) (unique.Handle[string], error) {
	confined := *info
	confined.APIGroup = NodeGroup
	reason, refusal := c.authorize(ctx, caller, u, &confined, asking)
	if !apierrors.IsForbidden(refusal) {
		return reason, refusal
	}
	reason, err := c.authorize(ctx, caller, u, info, asking)
	if apierrors.IsForbidden(err) {
		return reason, refusal
	}
	return reason, err
}

// NodeOf returns the node that a caller is, or that its pod is on.
func (c *Controller) NodeOf(ctx context.Context, caller *Caller, info *request.RequestInfo) (string, error) {
	if err := caller.Verified(); err != nil {
		return "", err
	}
	u, err := c.impersonate(ctx, caller, caller.User, info, func(check) {})
	if err != nil {
		return "", err
	}
	if node := nodeNamed(u); node != "" {
		return node, nil
	}
	if pod := boundPod(u); pod != nil {
		return pod.Node, nil
	}
	return "", apierrors.NewBadRequest(fmt.Sprintf("the view \"self\" is for a node, or a token that is bound to a pod on one, and %q is neither; name the node", u.GetName()))
}

// Pod returns the pod on the view's node that the caller says it is, or nil. The
// lease then holds only for as long as that pod exists, which its holder must check.
func (l *Lease) Pod() *BoundPod {
	s := l.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	if pod := boundPod(s.user); pod != nil && pod.Node == s.question.view() {
		return pod
	}
	return nil
}
