package node

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// newAPI returns the chain that serves the node's view at its root.
func (n *Node) newAPI() routes.Handler {
	views := &view.NodeViews{Access: n.access, Catalog: n.catalog, Objects: n.copies}
	server, reader := n.host.Server(), &reads.Delegator{Catalog: n.catalog, Upstream: n.client}
	return routes.Chain(n.serveBesideView,
		routes.InView(views.Of(n.options.Name)),
		server.Admit(n.access),
		routes.Own(n.access, map[string]http.Handler{status.MetricsPath: n.host.Metrics(promhttp.HandlerOpts{DisableCompression: true}, n.collect)}),
		onlyReads,
		server.Reads(reader.ServeView),
		routes.ViewReviews(reader),
	)
}

// serveOnceStarted does not make requests wait for the start: a node may come up long before
// its upstream.
func (n *Node) serveOnceStarted(w *routes.Response, r *reads.Request) {
	if wakeup.Happened(n.started) {
		n.api(w, r)
	} else {
		routes.WriteError(w, r.Request, apierrors.NewServiceUnavailable("kubefan node has not started: "+n.unreadiness()))
	}
}

// onlyReads refuses anonymous callers, and writes.
func onlyReads(next routes.Handler) routes.Handler {
	return func(w *routes.Response, r *reads.Request) {
		switch {
		case r.Caller.Anonymous():
			w.Fail(r, apierrors.NewUnauthorized("the node API needs a token or a client certificate"))
		case r.Method != http.MethodGet && r.Method != http.MethodHead && !routes.IsSelfReview(r):
			w.Header().Set("Allow", http.MethodGet)
			w.Fail(r, notServed(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "is read-only"))
		default:
			next(w, r)
		}
	}
}

// serveBesideView serves documents, self-reviews, logs and statistics, and refuses the rest.
func (n *Node) serveBesideView(w *routes.Response, r *reads.Request) {
	var err error
	switch info := r.Info; {
	case routes.IsSelfReview(r):
		routes.Forward(n.access, n.client)(w, r)
	case !info.IsResourceRequest:
		err = n.serveDocument(w, r)
	case info.APIGroup == "" && info.Resource == "events":
		err = serveNoEvents(w, r)
	case info.APIGroup == "" && info.Resource == "namespaces":
		// When an object is absent kubectl gets its namespace, and on 404 blames that.
		err = notServed(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "does not serve namespaces")
	case n.kubelet != nil && isLog(r):
		err = n.serveLog(w, r)
	case isLog(r):
		err = n.passOnLog(w, r)
	case n.kubelet != nil && isStats(r):
		err = n.serveStats(w, r)
	default:
		err = notFoundOnNode(r)
	}
	if err != nil {
		w.Fail(r, err)
	}
}

// serveDocument serves discovery, OpenAPI and the version.
func (n *Node) serveDocument(w *routes.Response, r *reads.Request) error {
	if err := n.access.Check(r.Context(), r.Caller, r.Info); err != nil {
		return err
	}
	document := n.documents.handler(r.URL.Path)
	if document == nil {
		return notFoundOnNode(r)
	}
	w.Header().Set("Cache-Control", routes.NoCache) // unless the document says otherwise
	document.ServeHTTP(w, r.Request)
	return nil
}

func notServed(code int32, reason metav1.StatusReason, why string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: "kubefan node " + why + "; ask the gateway or the cluster",
	}}
}

func notFoundOnNode(r *reads.Request) error {
	what := r.URL.Path
	if info := r.Info; info.IsResourceRequest {
		what = strings.TrimSuffix(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}.String()+"/"+info.Subresource, "/")
	}
	return notServed(http.StatusNotFound, metav1.StatusReasonNotFound, fmt.Sprintf("does not serve %.200s", what))
}

// serveNoEvents warns that there are none here, since kubectl describe takes a 404 for
// an object that has had none. Only of a ConfigMap does it insist on a list.
func serveNoEvents(w http.ResponseWriter, r *reads.Request) error {
	w.Header().Set("Warning", `299 - "kubefan node does not serve events"`)
	selector, err := fields.ParseSelector(r.Info.FieldSelector)
	if err != nil || !r.IsList() {
		return notFoundOnNode(r)
	}
	if kind, _ := selector.RequiresExactMatch("involvedObject.kind"); kind != "ConfigMap" {
		return notFoundOnNode(r)
	}
	responsewriters.WriteRawJSON(http.StatusOK, listOf[struct{}]{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "EventList"}, Items: []struct{}{}}, w)
	return nil
}

type listOf[T any] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []T `json:"items"`
}
