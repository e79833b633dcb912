package routes

import (
	"errors"
	"net/http"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// Reads answers the gets, lists and watches of the Kubernetes API with what serve returns.
// If that is nil, as for any other request, it goes on to next. Either way the request
// counts against its caller's limits until it has been answered.
func (s *Server) Reads(serve func(*reads.Request) *reads.Answer) Filter {
	return func(next Handler) Handler {
		return func(w *Response, r *reads.Request) {
			flow, quota := r.Caller.Flow(), s.Others
			if r.IsWatch() {
				quota = s.Watches
			} else if r.IsList() {
				quota = s.Lists
			}
			if err := quota.Take(flow); err != nil {
				w.Fail(r, err)
				return
			}
			defer quota.Give(flow)
			if err := TakeMemory(r); err != nil {
				w.Fail(r, err)
				return
			}

			var woken wakeup.Signal
			if r.IsWatch() {
				if s.Draining() {
					w.Fail(r, ErrShuttingDown)
					return
				}
				woken = wakeup.New()
				r.Wake = woken.Raise
			}
			switch answer := serve(r); {
			case answer == nil:
				next(w, r)
			case answer.Watch != nil:
				s.serveWatch(w, r, answer, woken)
			default:
				w.Answer(r, answer)
			}
		}
	}
}

// Forward passes every request to the upstream, as its caller.
func Forward(callers *access.Controller, client *upstream.Client) Handler {
	return func(w *Response, r *reads.Request) {
		w.Describe(r, &reads.Answer{Forwarded: true})
		identity, err := callers.Identity(r.Context(), r.Caller, r.Info)
		if err == nil {
			err = w.LimitBody(r)
		}
		var out http.ResponseWriter
		if err == nil {
			out, err = w.prepareToForward(r)
		}
		if err == nil {
			if err = client.Forward(out, r.Request, identity); err == nil {
				return
			}
			if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
				err = ErrBodyTooLarge
			} else {
				err = upstream.Unavailable(err)
			}
		}
		w.countFailure(r, err)
		WriteError(w, r.Request, err)
	}
}
