// Package bulk serves the bulk API: many gets in one request, and many watches on one
// WebSocket.
//
// Each operation becomes the plain request that it stands for, and is authorized, audited
// and answered as that. So the bulk routes need no permission of their own.
package bulk

import (
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// An API serves the bulk routes, and adds them to the cluster's discovery documents.
type API struct {
	Server *routes.Server
	Reads  *reads.Delegator
	// ViewNamed returns the view that an operation names.
	ViewNamed func(string) (view.View, error)
	// AllowedOrigins are the other origins from which a browser may use the API.
	AllowedOrigins []string
}

// Routes is the filter that serves the API. It follows Admit.
func (a *API) Routes(next routes.Handler) routes.Handler {
	return func(w *routes.Response, r *reads.Request) {
		if r.URL.Path == v1alpha1.Path {
			a.serve(w, r)
		} else if !a.serveDiscovery(w, r) {
			next(w, r)
		}
	}
}

func (a *API) serve(w *routes.Response, r *reads.Request) {
	caller, err := a.Reads.Access.Verify(r.Context(), r.Caller)
	switch r.Caller = caller; {
	case r.Caller.Anonymous():
		err = apierrors.NewUnauthorized("the bulk API needs a token or a client certificate")
	case err != nil:
	case r.Method == http.MethodPost:
		err = a.serveGet(w, r)
	case r.Method == http.MethodGet && r.IsWatch():
		err = a.serveSocket(w, r)
	default:
		err = apierrors.NewMethodNotSupported(bulkResource, r.Info.Verb)
	}
	if err != nil {
		w.Fail(r, err)
	}
}
