package view

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/access"
)

// A nodeRule says who may read a node's view: the node itself, its pods if RBAC grants them
// the resource in the API group node.kubefan.io, and whoever may make the same request
// outside the view.
type nodeRule struct {
	node string
	// ignoresWildcard is set where a grant on every API group ("*") must not count as one on
	// node.kubefan.io, since its holder did not ask for a view. Telling them apart costs a review.
	ignoresWildcard bool
}

// unusedGroup is an API group that only a wildcard covers.
const unusedGroup = "unused." + nodev1alpha1.GroupName

func (r nodeRule) Decide(u user.Info, info *request.RequestInfo, review access.Review) (access.Decision, error) {
	if access.NodeName(u) == r.node {
		return access.Decision{Reason: "a node may read its own view"}, nil
	}
	if pod := boundPodOf(u); pod == nil || pod.node != r.node {
		reason, err := review(info)
		return access.Decision{Reason: reason, OutsideView: true}, err
	}

	reason, refusal := review(inGroup(info, nodev1alpha1.GroupName))
	if refusal == nil && r.ignoresWildcard {
		if _, err := review(inGroup(info, unusedGroup)); !apierrors.IsForbidden(err) {
			return access.Decision{Reason: reason, OutsideView: true}, err
		}
	}
	if !apierrors.IsForbidden(refusal) {
		return access.Decision{Reason: reason}, refusal
	}
	reason, err := review(info)
	if apierrors.IsForbidden(err) {
		err = refusal // it names the grant for one node, so that nobody answers it with the wide one
	}
	return access.Decision{Reason: reason, OutsideView: true}, err
}

func inGroup(info *request.RequestInfo, group string) *request.RequestInfo {
	changed := *info
	changed.APIGroup = group
	return &changed
}

// nodeOf returns the node that u is, or that its pod is on, or "".
func nodeOf(u user.Info) string {
	if pod := boundPodOf(u); pod != nil {
		return pod.node
	}
	return access.NodeName(u)
}

// A boundPod is the pod that a service account's token was issued to.
type boundPod struct {
	namespace, name, node string
	uid                   types.UID
}

// boundPodOf returns nil unless u is a service account whose token names a pod and its node.
func boundPodOf(u user.Info) *boundPod {
	only := func(key string) string {
		if values := u.GetExtra()[key]; len(values) == 1 {
			return values[0]
		}
		return ""
	}
	namespace, _, err := serviceaccount.SplitUsername(u.GetName())
	pod := &boundPod{namespace, only(serviceaccount.PodNameKey), only(serviceaccount.NodeNameKey), types.UID(only(serviceaccount.PodUIDKey))}
	if err != nil || pod.name == "" || pod.node == "" || pod.uid == "" {
		return nil
	}
	return pod
}
