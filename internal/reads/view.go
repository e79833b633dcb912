package reads

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/view"
	"github.com/kubefan/kubefan/internal/wire"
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
func (s *Service) resolveNode(r *Request) (err error) {
	switch {
	case !r.IsNarrowed():
	case r.Caller.Anonymous():
		err = apierrors.NewUnauthorized("a node's view needs a token or a client certificate")
	case r.Node == Self:
		r.Node, err = s.Access.NodeOf(r.Context(), r.Caller, r.Info)
	}
	return err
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
	if rd.holding, err = rd.Views.Open(rd.Context(), rd.Node, rd.resource, rd.format.Encoding, rd.Arrived); err != nil {
		return err
	}
	if rd.isShare() {
		return rd.adaptToShare()
	}
	return nil
}

// narrow adds the requirement that selects a node's own Pods or Node.
func narrow(field fields.Selector, resource schema.GroupResource, node string) fields.Selector {
	label := map[schema.GroupResource]string{view.Pods: "spec.nodeName", view.Nodes: "metadata.name"}[resource]
	switch {
	case label == "":
		return field
	case field == nil:
		return fields.OneTermEqualSelector(label, node)
	default:
		return fields.AndSelectors(field, fields.OneTermEqualSelector(label, node))
	}
}

func (rd *read) isShare() bool { return rd.holding.ShareRV != 0 }

// adaptToShare applies the rules of a share, whose state has just been proven fresh
// and cannot be named by a resourceVersion. It is small, so it comes in one page.
func (rd *read) adaptToShare() error {
	switch {
	case rd.from != "":
		return apierrors.NewResourceExpired("this list of a node's view has no further pages; list again")
	case rd.verb != verbWatch || rd.freshness != exact:
		rd.freshness, rd.limit = anyState, 0
	}
	return nil
}
