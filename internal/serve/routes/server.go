// Package routes is the gateway's HTTP surface. It is thin: it finds out who is
// asking, applies limits, and writes what package reads answers or forwards the
// request.
package routes

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/meter"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const auditIDHeader = "Audit-Id"

// Options configure a Server. Every field must be set, but for Own,
// AllowedOrigins, Audit and Node.
type Options struct {
	Reads *reads.Service
	// Started is closed once Reads can be used. Until then requests wait.
	Started <-chan struct{}
	// Warmed reports whether the mirrors that readiness waits for are filled.
	Warmed func() bool
	// Own holds handlers that are served to authorized callers, by path. A path
	// that ends in a slash stands for all below it.
	Own map[string]http.Handler
	// AllowedOrigins are the other origins from which a browser may use the bulk API.
	AllowedOrigins []string
	Limits         Limits
	Audit          Audit
	// Node, if set, makes this a node API, which has no use for Warmed.
	Node *NodeAPI
}

// A Server answers the Kubernetes API. It is safe for concurrent use.
type Server struct {
	options                Options
	lists, watches, others quota
	open                   watchSet
	unready                atomic.Bool
	counts                 counts
	meter                  *meter.Meter
}

// New returns a server.
func New(options Options) *Server {
	limits := options.Limits
	s := &Server{
		options: options,
		meter:   meter.New(),
		lists: quota{
			what:    "concurrent lists",
			perFlow: bound{limits.ListsPerCaller, "--max-lists-per-caller"},
			overall: bound{limits.Lists, "--max-lists"},
			flows:   map[string]int{},
		},
		watches: quota{
			what:    "open watches",
			perFlow: bound{limits.WatchesPerCaller, "--max-watches-per-caller"},
			flows:   map[string]int{},
		},
		others: quota{
			what:    "concurrent requests",
			perFlow: bound{maxOthersPerCaller, "other than lists and watches"},
			flows:   map[string]int{},
		},
		open: watchSet{members: map[leaver]struct{}{}},
	}
	for _, q := range []*quota{&s.lists, &s.watches, &s.others} {
		q.refusals = &s.counts.limited
	}
	return s
}

var requestInfos = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// serve answers a request in the view of a node, or outside any if that is empty.
func (s *Server) serve(w http.ResponseWriter, r *http.Request, node string) {
	if s.serveHealth(w, r) || r.URL.Path == v1alpha1.Path && !s.admitOrigin(w, r) {
		return
	}
	read := &reads.Request{Request: r, Node: node, Arrived: time.Now()}
	err := s.admit(w, read)
	read.Account = s.meter.Open(accountName(read.Caller))
	defer read.Account.Close()
	if err != nil {
		s.refuse(w, read, err)
		return
	}
	s.options.Audit.record(w, read, s.route)
}

// admit fills in what a request is and who made it.
func (s *Server) admit(w http.ResponseWriter, r *reads.Request) (err error) {
	select {
	case <-s.options.Started:
	case <-r.Context().Done():
		return upstream.Unavailable(r.Context().Err())
	}

	// The upstream adopts the ID, so that both audit logs tell of the same request.
	id := []string{cmp.Or(r.Header.Get(auditIDHeader), uuid.NewString())}
	r.Header[auditIDHeader], w.Header()[auditIDHeader] = id, id

	if err := checkSize(r.Request); err != nil {
		s.counts.limited.Add(1)
		return err
	}
	// A path that does not parse names no resource, and so is forwarded.
	r.Info, _ = requestInfos.NewRequestInfo(r.Request)
	r.Caller, err = s.options.Reads.Access.Authenticate(r.Request)
	return err
}

func (s *Server) route(inner http.ResponseWriter, r *reads.Request) {
	w := &guardedWriter{ResponseWriter: inner, timeout: s.options.Limits.StallTimeout, tally: s.tally(r)}
	defer w.finish(r.Request)
	utilnet.AppendForwardedForHeader(r.Request)

	if handler := s.own(r.URL.Path); handler != nil {
		w.uncounted = true // or whoever looks would be among the heaviest
		s.serveOwn(w, r, handler)
		return
	}
	if s.options.Node != nil {
		s.routeNode(w, r)
		return
	}
	if r.URL.Path == v1alpha1.Path {
		s.serveBulk(w, r)
		return
	}
	if s.serveDiscovery(w, r) {
		return
	}
	s.answerOrForward(w, r)
}

func (s *Server) answerOrForward(w *guardedWriter, r *reads.Request) {
	if r.IsWatch() {
		s.serveWatch(w, r)
		return
	}

	flow, limit := r.Caller.Flow(), &s.others
	if r.IsList() {
		limit = &s.lists
	}
	if err := limit.take(flow); err != nil {
		s.writeAnswer(w, r, &reads.Answer{Failure: err})
		return
	}
	defer limit.give(flow)

	if answer := s.options.Reads.Serve(r); answer != nil {
		s.writeAnswer(w, r, answer)
	} else {
		s.forward(w, r)
	}
}

func (s *Server) forward(w http.ResponseWriter, r *reads.Request) {
	s.describeAnswer(w, r, &reads.Answer{Forwarded: true})
	identity, err := s.options.Reads.Access.Identity(r.Context(), r.Caller, r.Info)
	if err == nil {
		err = s.limitBody(w, r)
	}
	if err == nil {
		if err = s.options.Reads.Upstream.Forward(w, r.Request, identity); err == nil {
			return
		}
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			err = errBodyTooLarge
		} else {
			err = upstream.Unavailable(err)
		}
	}
	s.countFailure(r, err)
	writeError(w, r.Request, err)
}

func (s *Server) own(path string) http.Handler {
	for prefix, handler := range s.options.Own {
		if path == prefix || strings.HasSuffix(prefix, "/") && strings.HasPrefix(path, prefix) {
			return handler
		}
	}
	return nil
}

func (s *Server) serveOwn(w http.ResponseWriter, r *reads.Request, handler http.Handler) {
	w.Header().Set(status.SourceHeader, status.SourceMirror) // so that a refusal does not pass for kube-apiserver's
	if err := s.authorize(r); err != nil {
		writeError(w, r.Request, err)
		return
	}
	handler.ServeHTTP(w, r.Request)
}

// authorize checks a request once, and keeps no hold on the lease.
func (s *Server) authorize(r *reads.Request) error {
	lease, err := s.options.Reads.Authorize(r)
	if err == nil {
		lease.Release()
	}
	return err
}

// describeAnswer sets the headers that say where an answer is from and what it warns of.
func (s *Server) describeAnswer(w http.ResponseWriter, r *reads.Request, answer *reads.Answer) {
	if s.count(r, answer); answer.Forwarded {
		w.Header().Set(status.SourceHeader, status.SourceUpstream)
	} else {
		w.Header().Set(status.SourceHeader, status.SourceMirror)
	}
	if len(answer.Warnings) > 0 {
		w.Header()["Warning"] = answer.Warnings
	}
}

func writeError(w http.ResponseWriter, r *http.Request, err error) {
	w.Header().Set("Cache-Control", noCache)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	responsewriters.ErrorNegotiated(err, scheme.Codecs, schema.GroupVersion{Version: "v1"}, w, r)
}
