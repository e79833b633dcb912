package routes

import (
	"net/url"

	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// Views serves each view below its path. named returns the view of a name, or the status that
// its requests get.
func Views(named func(string) (view.View, error)) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			if name, path, inView := viewpath.Cut(r.URL.EscapedPath()); inView {
				// Both parts of a valid path are valid. RequestURI keeps the whole, for the audit log.
				name, _ = url.PathUnescape(name)
				if r.URL.Path, _ = url.PathUnescape(path); r.URL.RawPath != "" {
					r.URL.RawPath = path
				}
				var err error
				if r.View, err = named(name); err != nil {
					WriteError(w, r.Request, err)
					return
				}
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
