package view

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/nodegraph"
)

// Self stands for the node of the caller's credential.
const Self = "self"

// The resources of which a field selects a node's part.
var (
	Pods  = schema.GroupResource{Resource: "pods"}
	Nodes = schema.GroupResource{Resource: "nodes"}
)

// Referenced holds the resources of which a node sees what its pods refer to.
var Referenced = map[schema.GroupResource]nodegraph.Kind{
	{Resource: "secrets"}:                                  nodegraph.Secret,
	{Resource: "configmaps"}:                               nodegraph.ConfigMap,
	{Resource: "persistentvolumeclaims"}:                   nodegraph.PersistentVolumeClaim,
	{Resource: "persistentvolumes"}:                        nodegraph.PersistentVolume,
	{Resource: "serviceaccounts"}:                          nodegraph.ServiceAccount,
	{Group: "resource.k8s.io", Resource: "resourceclaims"}: nodegraph.ResourceClaim,
}

// NodeField returns the requirement that selects a node's own Pods or Node. For any other
// resource it returns nil.
func NodeField(resource schema.GroupResource, node string) fields.Selector {
	switch resource {
	case Pods:
		return fields.OneTermEqualSelector("spec.nodeName", node)
	case Nodes:
		return fields.OneTermEqualSelector("metadata.name", node)
	default:
		return nil
	}
}

// NodeObjects are where the views of nodes get their objects: the gateway's Projector, or
// the copies in kubefan node.
type NodeObjects interface {
	// Source returns a node's objects of one resource. Of Pods and Nodes it may have other
	// nodes' too, which NodeField leaves out. It fails as Part.Open does.
	Source(ctx context.Context, node string, read Read) (feed.Source, error)
	// Tables is as in Part.
	Tables(node string, resource schema.GroupResource) Tables
}

// NodeViews are the views of all nodes.
type NodeViews struct {
	Access  *access.Controller
	Catalog *catalog.Catalog
	Objects NodeObjects
}

// Of returns the view of a node, or of Self.
func (v *NodeViews) Of(node string) View { return nodeView{views: v, node: node} }

// ForPort returns the view that is served at the root of --node-view-port. Its callers did
// not ask for a view, so it narrows a referenced resource only for those who have been
// set up for that. Others may need a ConfigMap that their pod does not mount.
func (v *NodeViews) ForPort() View { return nodeView{views: v, node: Self, onlyIfGranted: true} }

type nodeView struct {
	views *NodeViews
	node  string
	// onlyIfGranted narrows a referenced resource only for the node itself, and for pods
	// that are granted that resource in the API group node.kubefan.io.
	onlyIfGranted bool
}

func (v nodeView) Root() string { return viewpath.Root(viewpath.Node + v.node) }

func (nodeView) Share(context.Context, *access.Caller, *request.RequestInfo, func()) (Share, error) {
	return nil, nil
}

func (v nodeView) Part(ctx context.Context, caller *access.Caller, info *request.RequestInfo) (Part, error) {
	resource := resourceOf(info)
	_, referenced := Referenced[resource]
	if !info.IsResourceRequest || info.Subresource != "" || !referenced && resource != Pods && resource != Nodes {
		return nil, nil
	}
	switch optional := v.onlyIfGranted && referenced; info.Verb {
	case "get", "list", "watch":
		return v.partOf(ctx, caller, info, optional)
	case "deletecollection":
		if optional {
			asList := *info
			asList.Verb = "list"
			if part, err := v.partOf(ctx, caller, &asList, optional); part == nil && !apierrors.IsForbidden(err) {
				return nil, err
			}
		}
		return nil, errWiderDeletion(info)
	default:
		return nil, nil
	}
}

// partOf returns the part for a read. If optional is set, it returns nil unless the caller
// is the node or has its grant.
func (v nodeView) partOf(ctx context.Context, caller *access.Caller, info *request.RequestInfo, optional bool) (Part, error) {
	part := &nodePart{views: v.views, rule: nodeRule{node: v.node, ignoresWildcard: optional}, caller: caller, info: info}
	switch {
	case caller.Anonymous() && optional:
		return nil, nil
	case caller.Anonymous():
		return nil, errAnonymous
	case v.node != Self:
		return part, nil
	}

	u, err := v.views.Access.ActingUser(ctx, caller, info)
	if err != nil {
		return nil, err
	}
	switch part.rule.node = nodeOf(u); {
	case part.rule.node == "" && optional:
		return nil, nil
	case part.rule.node == "":
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the view %q is for a node, or a token that is bound to a pod on one, and %q is neither; name the node", Self, u.GetName()))
	case !optional:
		return part, nil
	}

	lease, err := part.Authorize(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	if lease.OutsideView() {
		return nil, nil
	}
	return part, nil
}

type nodePart struct {
	views  *NodeViews
	rule   nodeRule
	caller *access.Caller
	info   *request.RequestInfo
}

func (p *nodePart) Authorize(ctx context.Context, wake func()) (*access.Lease, error) {
	return p.views.Access.Authorize(ctx, p.caller, p.info, p.rule, wake)
}

func (p *nodePart) Field() fields.Selector { return NodeField(resourceOf(p.info), p.rule.node) }

func (p *nodePart) Tables() Tables { return p.views.Objects.Tables(p.rule.node, resourceOf(p.info)) }

func (p *nodePart) Open(ctx context.Context, lease *access.Lease, read Read) (feed.Source, error) {
	if pod := boundPodOf(lease.User()); pod != nil && pod.node == p.rule.node {
		guard, err := p.views.guardPod(ctx, pod, read)
		if err != nil {
			return nil, err
		}
		lease.SetGuard(guard)
	}
	return p.views.Objects.Source(ctx, p.rule.node, read)
}
