package bulk

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
)

var bulkResource = schema.GroupResource{Group: v1alpha1.GroupName, Resource: v1alpha1.Resource}

// CheckOrigin is the filter that keeps other origins' pages from the API. It precedes Admit,
// since a browser's preflight request has no credential.
func (a *API) CheckOrigin(next routes.Handler) routes.Handler {
	return func(w *routes.Response, r *reads.Request) {
		if r.URL.Path != v1alpha1.Path || a.admitOrigin(w, r.Request) {
			next(w, r)
		}
	}
}

// admitOrigin deals with a request from another origin's page. It reports whether
// the request is still to be answered.
func (a *API) admitOrigin(w http.ResponseWriter, r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" || strings.EqualFold(origin, "https://"+r.Host) {
		return true
	}
	header := w.Header()
	header.Add("Vary", "Origin")
	if !slices.ContainsFunc(a.AllowedOrigins, func(allowed string) bool { return strings.EqualFold(allowed, origin) }) {
		routes.WriteError(w, r, apierrors.NewForbidden(bulkResource, "", fmt.Errorf("the origin %q is not in --cors-allowed-origins", origin)))
		return false
	}

	header.Set("Access-Control-Allow-Origin", origin)
	if r.Method == http.MethodOptions {
		header.Set("Access-Control-Allow-Methods", http.MethodPost)
		header.Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
		header.Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
		return false
	}
	// A browser presents its certificate for any page, so only a token counts.
	r.TLS = nil
	return true
}
