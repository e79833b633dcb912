package routes

import (
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/serve/apidocs"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

var (
	bulkDocs    = sync.OnceValue(func() *apidocs.Docs { return apidocs.New(apidocs.Bulk()) })
	bulkOverlay = sync.OnceValue(func() *apidocs.Overlay { return apidocs.NewOverlay(bulkDocs()) })
)

// serveDiscovery answers a request for a document that must mention the bulk API,
// or for any other path in its group, and reports whether r was one.
//
// Nothing in the group may be forwarded: an upstream that has the gateway as an
// APIService would send it back.
func (s *Server) serveDiscovery(w http.ResponseWriter, r *reads.Request) bool {
	extended := r.Method == http.MethodGet && bulkOverlay().Extends(r.URL.Path)
	switch {
	case bulkDocs().Owns(r.URL.Path) || extended && fromAggregator(r):
		s.serveBulkDocument(w, r)
	case extended:
		s.serveExtended(w, r)
	default:
		return false
	}
	return true
}

// fromAggregator reports whether kube-apiserver is asking, for itself, what its
// APIService serves. It would take every group that it is told of for the gateway's.
// Other callers behind a front proxy are using the gateway as the whole API.
func fromAggregator(r *reads.Request) bool {
	u := r.Caller.User
	return u != nil && (u.GetName() == "system:kube-aggregator" || u.GetName() == "system:aggregator")
}

func (s *Server) serveBulkDocument(w http.ResponseWriter, r *reads.Request) {
	handler, err := bulkDocs().Handler(r.URL.Path), s.authorize(r)
	switch {
	case err != nil:
	case handler == nil:
		resource := schema.GroupResource{Group: r.Info.APIGroup, Resource: r.Info.Resource}
		err = apierrors.NewGenericServerResponse(http.StatusNotFound, r.Info.Verb, resource, r.Info.Name, "", 0, false)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		err = apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, r.Info.Verb, schema.GroupResource{}, "", "", 0, false)
	default:
		s.describeAnswer(w, r, &reads.Answer{})
		w.Header().Set("Cache-Control", noCache) // unless the document says otherwise
		handler.ServeHTTP(w, r.Request)
		return
	}
	s.writeAnswer(w, r, &reads.Answer{Failure: err})
}

func (s *Server) serveExtended(w http.ResponseWriter, r *reads.Request) {
	flow := r.Caller.Flow()
	if err := s.others.take(flow); err != nil {
		s.writeAnswer(w, r, &reads.Answer{Failure: err})
		return
	}
	defer s.others.give(flow)
	s.writeAnswer(w, r, s.fetchExtended(r))
}

// fetchExtended asks the upstream for a document as the caller, and adds the bulk API to it.
func (s *Server) fetchExtended(r *reads.Request) *reads.Answer {
	identity, err := s.options.Reads.Access.Identity(r.Context(), r.Caller, r.Info)
	if err != nil {
		return &reads.Answer{Forwarded: true, Failure: err}
	}
	resp, err := bulkOverlay().Fetch(r.Request, s.options.Reads.Upstream.As(identity))
	if err != nil {
		return &reads.Answer{Forwarded: true, Failure: upstream.Unavailable(err)}
	}
	return &reads.Answer{Forwarded: true, Response: resp}
}
