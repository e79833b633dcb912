package routes

import (
	"strings"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// Views serves a view below each path that is the prefix and a name. named returns the view
// of a name, or the status that its requests get.
func Views(prefix string, named func(string) (view.View, error)) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			if rest, inView := strings.CutPrefix(r.URL.Path, prefix); inView {
				name, path, _ := strings.Cut(rest, "/")
				var err error
				if r.View, err = named(name); err != nil {
					WriteError(w, r.Request, err)
					return
				}
				// RequestURI keeps the prefix, for the audit log.
				r.URL.Path, r.URL.RawPath = "/"+path, strings.TrimPrefix(r.URL.RawPath, prefix+name)
			}
			next(w, r)
		}
	}
}

// InView serves one view at the root.
func InView(v view.View) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			r.View = v
			next(w, r)
		}
	}
}
