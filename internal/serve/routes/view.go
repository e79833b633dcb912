package routes

import (
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

const viewPrefix = "/views/node/"

// ServeHTTP serves the API at the root, and each node's view of it below /views/node/NAME.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.options.Node != nil {
		s.serveNode(w, r)
		return
	}
	rest, inView := strings.CutPrefix(r.URL.Path, viewPrefix)
	if !inView {
		s.serve(w, r, "")
		return
	}
	node, _, _ := strings.Cut(rest, "/")
	if err := checkNodeName(node); err != nil {
		writeError(w, r, err)
		return
	}
	// RequestURI keeps the prefix, for the audit log.
	r.URL.Path = "/" + strings.TrimPrefix(rest[len(node):], "/")
	r.URL.RawPath = strings.TrimPrefix(r.URL.RawPath, viewPrefix+node)
	s.serve(w, r, node)
}

// SelfView returns a handler that serves /views/node/self at its root.
func (s *Server) SelfView() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, reads.Self) })
}

func checkNodeName(node string) error {
	if problems := validation.IsDNS1123Subdomain(node); len(problems) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("%.100q is not the name of a node: %s", node, problems[0]))
	}
	return nil
}
