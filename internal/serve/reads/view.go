package reads

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// Self stands for the node of the caller's credential.
const Self = "self"

// Views supply the objects of narrowed resources, as view.Views.Open describes.
type Views interface {
	Open(ctx context.Context, node string, r *catalog.Resource, encoding wire.Encoding, at time.Time) (*view.Holding, error)
}

// IsNarrowed reports whether r reads a resource of which its view holds only part.
// Any other request to a view is the same as outside it.
func (r *Request) IsNarrowed() bool {
	info := r.Info
	return r.Node != "" && info.IsResourceRequest && info.Subresource == "" &&
		(info.Verb == verbGet || info.Verb == verbList || info.Verb == verbWatch) &&
		view.Narrows(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource})
}

// resolveNode replaces the view Self with the node that it stands for.
func (s *Service) resolveNode(r *Request) error {
	switch {
	case !r.IsNarrowed():
	case r.Caller.Anonymous():
		return apierrors.NewUnauthorized("a node's view needs a token or a client certificate")
	case r.Node == Self:
		node, err := s.Access.NodeOf(r.Context(), r.Caller, r.Info)
		if err != nil {
			return err
		}
		r.Node = node
	}
	return nil
}

// openView authorizes a narrowed read and finds its objects. Such a read is never
// forwarded: the upstream knows no views, and would refuse most of their readers.
func (rd *read) openView() (err error) {
	if rd.lease, err = rd.Authorize(rd.Request); err != nil {
		return err
	}
	if rd.query, err = parse(rd.Catalog, rd.Request); err != nil {
		return err
	}
	if pod := rd.lease.Pod(); pod != nil {
		if rd.guard, err = rd.guardPod(pod); err != nil {
			return err
		}
	}
	freshAt := rd.Arrived
	if rd.resumes() {
		freshAt = time.Time{} // its list had the proof
	}
	if rd.holding, err = rd.Views.Open(rd.Context(), rd.Node, rd.resource, rd.format.Encoding, freshAt); err != nil {
		return err
	}
	if rd.isShare() {
		return rd.adaptToShare()
	}
	return nil
}

// narrow adds the requirement that selects a node's own Pods or Node.
func narrow(field fields.Selector, resource schema.GroupResource, node string) fields.Selector {
	var own fields.Selector
	switch resource {
	case view.Pods:
		own = fields.OneTermEqualSelector("spec.nodeName", node)
	case view.Nodes:
		own = fields.OneTermEqualSelector("metadata.name", node)
	default:
		return field
	}
	if field == nil {
		return own
	}
	return fields.AndSelectors(field, own)
}

// resumes reports whether q is a watch of the changes after a resourceVersion.
func (q *query) resumes() bool { return q.verb == verbWatch && q.freshness == exact }

func (rd *read) isShare() bool { return rd.holding.ShareRV != 0 }

// adaptToShare applies the rules of a share, whose state has just been proven fresh
// and cannot be named by a resourceVersion. It is small, so it comes in one page.
func (rd *read) adaptToShare() error {
	switch {
	case rd.from != "":
		return apierrors.NewResourceExpired("this list of a node's view has no further pages; list again")
	case !rd.resumes():
		rd.freshness, rd.limit = anyState, 0
	}
	return nil
}
