package bulk

import (
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/serve/apidocs"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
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
func (a *API) serveDiscovery(w *routes.Response, r *reads.Request) bool {
	extended := r.Method == http.MethodGet && bulkOverlay().Extends(r.URL.Path)
	switch {
	case bulkDocs().Owns(r.URL.Path) || extended && fromAggregator(r):
		a.serveDocument(w, r)
	case extended:
		a.serveExtended(w, r)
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

func (a *API) serveDocument(w *routes.Response, r *reads.Request) {
	handler, err := bulkDocs().Handler(r.URL.Path), a.Reads.Check(r)
	switch {
	case err != nil:
	case handler == nil:
		resource := schema.GroupResource{Group: r.Info.APIGroup, Resource: r.Info.Resource}
		err = apierrors.NewGenericServerResponse(http.StatusNotFound, r.Info.Verb, resource, r.Info.Name, "", 0, false)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		err = apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, r.Info.Verb, schema.GroupResource{}, "", "", 0, false)
	default:
		w.Describe(r, &reads.Answer{})
		w.Header().Set("Cache-Control", routes.NoCache) // unless the document says otherwise
		handler.ServeHTTP(w, r.Request)
		return
	}
	w.Fail(r, err)
}

func (a *API) serveExtended(w *routes.Response, r *reads.Request) {
	flow := r.Caller.Flow()
	if err := a.Server.Others.Take(flow); err != nil {
		w.Fail(r, err)
		return
	}
	defer a.Server.Others.Give(flow)
	w.Answer(r, a.fetchExtended(r))
}

// fetchExtended asks the upstream for a document as the caller, and adds the bulk API to it.
func (a *API) fetchExtended(r *reads.Request) *reads.Answer {
	identity, err := a.Reads.Access.Identity(r.Context(), r.Caller, r.Info)
	if err != nil {
		return &reads.Answer{Forwarded: true, Failure: err}
	}
	resp, err := bulkOverlay().Fetch(r.Request, a.Reads.Upstream.As(identity))
	if err != nil {
		return &reads.Answer{Forwarded: true, Failure: upstream.Unavailable(err)}
	}
	return &reads.Answer{Forwarded: true, Response: resp}
}
