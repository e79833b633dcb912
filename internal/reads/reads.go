// Package reads answers one caller's get, list or watch, from a mirror where that
// gives what kube-apiserver could have given, and otherwise from the upstream.
//
// A request is parsed once. The same RequestInfo is authorized and served, and
// whatever this package does not understand exactly is forwarded as the caller.
package reads

import (
	"errors"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/access"
	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/mirror"
	"github.com/kubefan/kubefan/internal/upstream"
	"github.com/kubefan/kubefan/internal/wire"
)

// ErrForward says that a request is to be passed to the upstream as it is.
var ErrForward = errors.New("the request must be forwarded")

// A Service answers reads.
type Service struct {
	Catalog  *catalog.Catalog
	Pool     *upstream.Pool
	Upstream *upstream.Client
	Access   *access.Controller
	// CachedGets are the resources for which a mirror may answer a get that has no
	// resourceVersion, although it may be a moment behind.
	CachedGets []schema.GroupVersionResource
}

// A Request is a request with its caller. Its context bounds the answer.
type Request struct {
	*http.Request
	Caller *access.Caller
	Info   *request.RequestInfo
	// Arrived is when the request did. A consistent read reflects the writes before it.
	Arrived time.Time
	// Wake is called, and must not block, when a watch may have more to say.
	Wake func()
}

// An Answer has exactly one of Object, List, Watch and Response.
type Answer struct {
	// Forwarded is set if no mirror has a part in the answer.
	Forwarded bool
	// Warnings are the values of Warning headers.
	Warnings []string
	// Format is that of Object or List.
	Format wire.Format

	Object *wire.Object
	List   *wire.List
	// Watch must be stopped.
	Watch *Watch
	// Response is the upstream's answer. Its body must be closed.
	Response *http.Response
}

// maxAttempts bounds how often one request starts over because its mirror was
// replaced under it.
const maxAttempts = 3

// Serve answers a request. It fails with a status for the caller, or with
// ErrForward. It never leaves a watch to be forwarded, as that needs a lease too.
func (s *Service) Serve(r *Request) (*Answer, error) {
	answer, err := s.fromMirror(r)
	for attempt := 1; errors.Is(err, mirror.ErrClosed); attempt++ {
		if attempt == maxAttempts {
			return nil, apierrors.NewServiceUnavailable("kubefan is refilling its mirror")
		}
		answer, err = s.fromMirror(r)
	}
	if errors.Is(err, ErrForward) && r.Info.IsResourceRequest && r.Info.Verb == "watch" {
		return s.forwardWatch(r)
	}
	return answer, err
}

// A read is a request on its way to being answered from a mirror.
type read struct {
	*Service
	*Request
	*query
	feed  *upstream.Feed
	lease *access.Lease
}

func (s *Service) fromMirror(r *Request) (answer *Answer, err error) {
	q := parse(s.Catalog, r)
	if q == nil || r.Caller.Anonymous() || !s.worthMirroring(q) {
		return nil, ErrForward
	}

	rd := &read{Service: s, Request: r, query: q}
	rd.lease, err = s.Access.Authorize(r.Context(), r.Caller, r.Info, r.Wake)
	if errors.Is(err, access.ErrMayNotReview) && q.verb != verbWatch {
		return nil, ErrForward
	} else if err != nil {
		return nil, err
	}
	defer func() {
		if answer == nil || answer.Watch == nil {
			rd.lease.Release()
		}
	}()

	rd.feed, err = s.Pool.Open(r.Context(), q.resource, q.format.Encoding)
	if _, refused := errors.AsType[*upstream.NotMirroredError](err); refused {
		return nil, ErrForward
	} else if err != nil {
		return nil, err
	}
	switch q.verb {
	case verbGet:
		return rd.get()
	case verbList:
		return rd.list()
	default:
		return rd.watch()
	}
}

// worthMirroring spares a review for a request that will be forwarded anyway.
func (s *Service) worthMirroring(q *query) bool {
	filled, refused := s.Pool.Peek(q.resource, q.format.Encoding)
	switch {
	case refused:
		return false
	case q.verb != verbGet || slices.Contains(s.CachedGets, q.resource.GroupVersionResource):
		return true
	default:
		// The upstream answers a consistent get as cheaply as it answers a barrier.
		return filled && q.freshness != current
	}
}

// answer returns an answer from the mirror, yet without its content.
func (rd *read) answer() *Answer {
	return &Answer{Format: rd.format, Warnings: rd.feed.Warnings}
}

// clearance returns a time as of which the caller may have the state that has
// just been read from the mirror. The lease may have lapsed during a fill or proof.
func (rd *read) clearance() (time.Time, error) {
	now := time.Now()
	horizon, err := rd.lease.Await(rd.Context())
	switch {
	case err != nil:
		return time.Time{}, err
	case horizon.After(now):
		return now, nil
	case rd.feed.Mirror.UnchangedSince(rd.selector, horizon):
		return horizon, nil
	default:
		return time.Time{}, upstream.Unavailable(errors.New("the objects have changed since the caller's access was last confirmed"))
	}
}
