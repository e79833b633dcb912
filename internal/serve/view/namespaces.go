package view

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
)

// Namespaces is the resource of which a view of namespaces shows those that its caller may get.
var Namespaces = corev1.SchemeGroupVersion.WithResource("namespaces")

// NamespaceViews are the view of all that a caller may read, and those of the same within some namespaces.
type NamespaceViews struct {
	Access  *access.Controller
	Catalog *catalog.Catalog
	Pool    *feed.Pool
	// ReauthorizeAfter is as in access.Options.
	ReauthorizeAfter time.Duration

	polled atomic.Int64 // the pieces, of all open shares, that only repeated reviews keep current
}

type namespaceView struct {
	views  *NamespaceViews
	root   string
	labels labels.Selector // of its namespaces; nil for all
}

func (v namespaceView) Root() string { return v.root }

// merged returns the resource of a request that gets a Share, and otherwise nil.
func (v namespaceView) merged(info *request.RequestInfo) *catalog.Resource {
	if !isCollectionRead(info) {
		return nil
	}
	switch r := v.views.Catalog.Lookup(resourceOf(info).WithVersion(info.APIVersion)); {
	case r == nil || !r.Supports(info.Verb):
		return nil
	case r.GroupVersionResource == Namespaces || r.Namespaced && (info.Namespace == "" || v.labels != nil):
		return r
	default:
		return nil
	}
}

func isCollectionRead(info *request.RequestInfo) bool {
	return info.IsResourceRequest && info.Subresource == "" && (info.Verb == "list" || info.Verb == "watch")
}

// Part returns no part, since this view narrows by shares. It only refuses the requests that would reach beyond the view.
func (v namespaceView) Part(ctx context.Context, caller *access.Caller, info *request.RequestInfo) (Part, error) {
	deletes := info.Verb == "deletecollection"
	if !info.IsResourceRequest || !deletes && info.Verb != "get" && !isCollectionRead(info) || v.merged(info) != nil {
		return nil, nil
	}
	refusal := error(apierrors.NewNotFound(resourceOf(info), info.Name))
	if deletes {
		refusal = errWiderDeletion(info)
	} else if info.Name == "" {
		refusal = apierrors.NewGenericServerResponse(http.StatusNotFound, info.Verb, resourceOf(info), "", "", 0, false)
	}

	if info.Namespace == "" {
		// A resource that the gateway has yet to hear of may be namespaced.
		if r := v.views.Catalog.Lookup(resourceOf(info).WithVersion(info.APIVersion)); info.Verb != "get" && (r == nil || deletes && r.Namespaced) {
			return nil, refusal
		}
		return nil, nil
	}
	if v.labels == nil {
		return nil, nil
	}
	lease, err := v.authorizeSelector(ctx, caller, nil)
	if err != nil {
		return nil, err
	}
	defer lease.Release()
	matching := v.newNamespaceSet(info.Namespace, nil)
	if names, _, err := matching.read(ctx); err != nil || len(names) > 0 {
		return nil, err
	}
	return nil, refusal
}

var errAnonymous = apierrors.NewUnauthorized("a view needs a token or a client certificate")

// authorizeSelector returns a lease on watching namespaces, since the view shows how they are labelled.
func (v namespaceView) authorizeSelector(ctx context.Context, caller *access.Caller, wake func()) (*access.Lease, error) {
	if caller.Anonymous() {
		return nil, errAnonymous
	}
	if err := v.views.Access.Check(ctx, caller, onNamespaces("list", "")); err != nil {
		return nil, undecidedAs503(err)
	}
	lease, err := v.views.Access.Authorize(ctx, caller, onNamespaces("watch", ""), nil, wake)
	return lease, undecidedAs503(err)
}

// onNamespaces returns the request for all namespaces, or for one by name.
func onNamespaces(verb, name string) *request.RequestInfo {
	return &request.RequestInfo{IsResourceRequest: true, Verb: verb, APIVersion: Namespaces.Version, Resource: Namespaces.Resource, Namespace: name, Name: name}
}

// errUndecided does not give the authorizer's own words, which may name a namespace that the caller cannot see.
var errUndecided = apierrors.NewServiceUnavailable("kubefan cannot find out what the caller may read, because its reviews get no answer from the cluster")

func undecidedAs503(err error) error {
	if access.IsUndecided(err) {
		return errUndecided
	}
	return err
}

func (v namespaceView) Share(ctx context.Context, caller *access.Caller, info *request.RequestInfo, wake func()) (_ Share, err error) {
	resource := v.merged(info)
	if resource == nil {
		return nil, nil
	} else if caller.Anonymous() {
		return nil, errAnonymous
	}
	s := &namespaceShare{
		view: v, caller: caller, asked: Asked(resource, info), ofNamespaces: resource.GroupVersionResource == Namespaces,
		changed: wakeup.New(), isWatch: info.Verb == "watch",
	}
	if v.labels != nil {
		if s.lease, err = v.authorizeSelector(ctx, caller, wake); err != nil {
			return nil, err
		}
	}

	var changed func()
	if s.isWatch {
		changed = s.changed.Raise
	}
	only := s.asked.Namespace
	if s.ofNamespaces {
		only, info = s.asked.Name, onNamespaces("get", "")
	}
	s.grants, s.namespaces = v.views.Access.NewGrantFinder(caller, info, changed), v.newNamespaceSet(only, changed)
	return s, nil
}

// gettableNamespaces is the view in which the pieces of Namespaces are read. A RoleBinding can grant
// only a get of its namespace, so that is what a list or watch of one by name needs there.
type gettableNamespaces struct{ namespaceView }

func (v gettableNamespaces) Part(_ context.Context, caller *access.Caller, info *request.RequestInfo) (Part, error) {
	if info.Name == "" {
		return nil, nil
	}
	return namespacePart{v.views, caller, info.Name}, nil
}

func (gettableNamespaces) Share(context.Context, *access.Caller, *request.RequestInfo, func()) (Share, error) {
	return nil, nil
}

type namespacePart struct {
	views  *NamespaceViews
	caller *access.Caller
	name   string
}

func (p namespacePart) Authorize(ctx context.Context, wake func()) (*access.Lease, error) {
	return p.views.Access.Authorize(ctx, p.caller, onNamespaces("get", p.name), nil, wake)
}

func (p namespacePart) Field() fields.Selector {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, p.name)
}

func (namespacePart) Tables() Tables { return Tables{Required: true} }

func (p namespacePart) Open(ctx context.Context, _ *access.Lease, read Read) (feed.Source, error) {
	f, err := openFeed(ctx, p.views.Pool, read.Resource, read.Encoding)
	if err != nil {
		return nil, err
	}
	return f.ForRead(), nil
}
