// Package view holds the views: roots of the Kubernetes API in which some resources have
// only part of their objects.
//
// In the view of a node, its Pods and its Node are ordinary selections of their mirrors. Which
// Secrets, ConfigMaps and so on it sees is decided by what its pods refer to, and those are kept
// as Members. A view of namespaces keeps no objects. It gives each read a Share, which names
// the plain requests that the caller could have made itself.
//
// The main hazard is the same in both: an old object can come into the view at any time, so a
// resourceVersion does not say which objects a client holds, and a watch that is resumed from
// one could miss some.
package view

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A View is one root of the API.
type View interface {
	// Root returns the path at which the gateway serves the view.
	Root() string
	// Part returns what the view shows of the resource that a request is about. It returns
	// nil if the request is the same as outside the view. It fails with a status.
	Part(context.Context, *access.Caller, *request.RequestInfo) (Part, error)
	// Share is Part for a list or watch that is answered by merging plain ones. At most one of the two
	// returns anything for a request. wake is that of a watch, or nil.
	Share(_ context.Context, _ *access.Caller, _ *request.RequestInfo, wake func()) (Share, error)
}

// Views are all the views of a gateway.
type Views struct {
	Nodes      *NodeViews
	Namespaces *NamespaceViews
}

// Named returns the view with a name, as package viewpath spells it. It fails with a 400.
func (v Views) Named(name string) (View, error) {
	switch parsed, err := viewpath.Parse(name); {
	case err != nil:
		return nil, apierrors.NewBadRequest(err.Error())
	case parsed.Node != "":
		return v.Nodes.Of(parsed.Node), nil
	default:
		return namespaceView{views: v.Namespaces, root: viewpath.Root(name), labels: parsed.Namespaces}, nil
	}
}

// A Part is what a view shows of one resource, to one get, list or watch. Such a read is
// never forwarded: the upstream knows no views, and would refuse most of their readers.
type Part interface {
	// Authorize is as in access.Controller.
	Authorize(ctx context.Context, wake func()) (*access.Lease, error)
	// Field returns a requirement that must be added to the read's own selectors, or nil.
	Field() fields.Selector
	// Open returns the source of the objects, for the holder of a lease from Authorize. It
	// fails with mirror.ErrClosed if it is worth calling again, or with a status.
	Open(context.Context, *access.Lease, Read) (feed.Source, error)
	// Tables says how the server can ask its upstream for the part's Tables, under its own identity.
	Tables() Tables
}

// Tables says where the upstream has the rows of a Part.
type Tables struct {
	// Root is the upstream's view that holds the part, or empty for its root.
	Root string
	// ByName says that the upstream cannot select the part. Each of its objects must be asked for by name.
	ByName bool
	// Required says that the rows will be joined with others, so that no other columns will do.
	Required bool
}

// A Read is what a view needs to know of a get, list or watch that has been parsed.
type Read struct {
	Resource *catalog.Resource
	Encoding wire.Encoding
	// Info and Caller are the request's.
	Info   *request.RequestInfo
	Caller *access.Caller
	// Connection is the same for two reads only if they came on one connection.
	Connection string
	// Selectors has the same value for two reads only if they spell their selectors alike.
	Selectors string
	// Key is that of the object which a get with no resourceVersion asks for, and otherwise empty.
	Key string
	// LaterPage is set for a list with a continue token.
	LaterPage bool
	Arrived   time.Time
	// Wake is that of a watch, or nil.
	Wake func()
}

func resourceOf(info *request.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

// errWiderDeletion is the answer to a request that would delete more of a collection than a view shows.
func errWiderDeletion(info *request.RequestInfo) error {
	refusal := apierrors.NewMethodNotSupported(resourceOf(info), info.Verb)
	refusal.ErrStatus.Message = fmt.Sprintf(
		"this view shows only some %s, and the request would delete others too; delete them by name, or outside the view", resourceOf(info))
	return refusal
}

// CauseNotMirrored tells the 503 of a view that the gateway may not have from that of an outage.
const CauseNotMirrored metav1.CauseType = "NotMirrored"

// openFeed returns the feed of a core resource that a view cannot do without.
func openFeed(ctx context.Context, pool *feed.Pool, r *catalog.Resource, encoding wire.Encoding) (*feed.Feed, error) {
	if r == nil {
		return nil, upstream.Unavailable(errors.New("its discovery lacks the core resources"))
	}
	f, err := pool.Open(ctx, r, encoding)
	if refusal, ok := errors.AsType[*feed.NotMirroredError](err); ok {
		failure := apierrors.NewServiceUnavailable(fmt.Sprintf(
			"this view needs a mirror of %[1]s, and so needs kubefan to be granted list and watch on %[1]s cluster-wide: %s", r.GroupResource(), refusal.Reason))
		failure.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: CauseNotMirrored}}}
		return nil, failure
	}
	return f, err
}
