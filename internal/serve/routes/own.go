package routes

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

// Health answers the probes /livez and /readyz, for anybody. unreadiness returns why the
// server is not ready, or "". Once the server has started it should not depend on the
// upstream: an outage is when mirrors matter most.
func (s *Server) Health(unreadiness func() string) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			var problem string
			switch r.URL.Path {
			case "/livez":
			case "/readyz":
				if problem = unreadiness(); s.unready.Load() {
					problem = "shutting down"
				}
			default:
				next(w, r)
				return
			}
			if problem != "" {
				http.Error(w, problem, http.StatusServiceUnavailable)
			} else {
				_, _ = fmt.Fprint(w, "ok")
			}
		}
	}
}

// FailReadiness makes /readyz fail from now on.
func (s *Server) FailReadiness() { s.unready.Store(true) }

// Own serves what a server says about itself, to callers who may get that path. A path
// that ends in a slash stands for all below it.
func Own(callers *access.Controller, byPath map[string]http.Handler) Filter {
	find := func(path string) http.Handler {
		for prefix, handler := range byPath {
			if path == prefix || strings.HasSuffix(prefix, "/") && strings.HasPrefix(path, prefix) {
				return handler
			}
		}
		return nil
	}
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			handler := find(r.URL.Path)
			if handler == nil {
				next(w, r)
				return
			}
			w.countsBytes = false                                    // or whoever looks would be among the heaviest callers
			w.Header().Set(status.SourceHeader, status.SourceMirror) // so that a refusal does not pass for kube-apiserver's
			if err := callers.Check(r.Context(), r.Caller, r.Info); err != nil {
				WriteError(w, r.Request, err)
				return
			}
			handler.ServeHTTP(w, r.Request)
		}
	}
}
