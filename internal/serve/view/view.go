// Package view holds the views: roots of the Kubernetes API in which some resources have
// only part of their objects. There is one kind so far, the view of a node.
//
// A node's Pods and its Node are ordinary selections of their mirrors. Which Secrets,
// ConfigMaps and so on it sees is decided by what its pods refer to, and those are kept
// as Members. The main hazard is there: an old object can come into the view at any time,
// so a resourceVersion does not say which objects a client holds, and a watch that is
// resumed from one could miss some.
package view

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A View is one root of the API.
type View interface {
	// Root returns the path at which the gateway serves the view.
	Root() string
	// Part returns what the view shows of the resource that a request is about. It returns
	// nil if the request is the same as outside the view. It fails with a status.
	Part(context.Context, *access.Caller, *request.RequestInfo) (Part, error)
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
