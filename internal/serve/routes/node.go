package routes

import (
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/serve/kubelet"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// A NodeAPI makes a server the read-only API of one node. It serves the narrowed
// resources of that node's view at its root, and forwards nothing.
type NodeAPI struct {
	Name string
	// Unreadiness returns why the node is not ready, or "".
	Unreadiness func() string
	// Document returns the handler of the discovery, OpenAPI or version document at a path, or nil.
	Document func(path string) http.Handler
	// Kubelet is nil if logs and statistics are not served.
	Kubelet *kubelet.Client
}

// serveNode does not make requests wait for the start: a node may come up long before its upstream.
func (s *Server) serveNode(w http.ResponseWriter, r *http.Request) {
	select {
	case <-s.options.Started:
		s.serve(w, r, s.options.Node.Name)
	default:
		if !s.serveHealth(w, r) {
			writeError(w, r, apierrors.NewServiceUnavailable("kubefan node has not started: "+s.options.Node.Unreadiness()))
		}
	}
}

func (s *Server) routeNode(w *guardedWriter, r *reads.Request) {
	var err error
	switch info := r.Info; {
	case r.Caller.Anonymous():
		err = apierrors.NewUnauthorized("the node API needs a token or a client certificate")
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", http.MethodGet)
		err = notServed(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "is read-only")
	case r.IsNarrowed():
		s.answerOrForward(w, r) // such a read is never forwarded
	case info.IsResourceRequest && info.APIGroup == "" && info.Resource == "events":
		err = serveNoEvents(w, r)
	case info.IsResourceRequest && info.APIGroup == "" && info.Resource == "namespaces":
		// When an object is absent kubectl gets its namespace, and on 404 blames that.
		err = notServed(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "does not serve namespaces")
	default:
		err = s.serveBesideView(w, r)
	}
	if err != nil {
		s.writeAnswer(w, r, &reads.Answer{Failure: err})
	}
}

// serveBesideView serves documents, logs and statistics.
func (s *Server) serveBesideView(w *guardedWriter, r *reads.Request) error {
	flow, node := r.Caller.Flow(), s.options.Node
	if err := s.others.take(flow); err != nil {
		return err
	}
	defer s.others.give(flow)

	switch {
	case node.Kubelet != nil && isLog(r):
		return s.serveLog(w, r)
	case node.Kubelet != nil && isStats(r):
		return s.serveStats(w, r)
	case !r.Info.IsResourceRequest:
		if err := s.authorize(r); err != nil {
			return err
		}
		if document := node.Document(r.URL.Path); document != nil {
			w.Header().Set("Cache-Control", noCache) // unless the document says otherwise
			document.ServeHTTP(w, r.Request)
			return nil
		}
	}
	return notFoundOnNode(r)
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
