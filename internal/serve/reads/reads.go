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

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/meter"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

var errForward = errors.New("no mirror can answer the request")

// A Service answers reads.
type Service struct {
	Catalog  *catalog.Catalog
	Pool     *upstream.Pool
	Upstream *upstream.Client
	Access   *access.Controller
	// CachedGets are the resources for which a mirror may answer a get that has no
	// resourceVersion, although it may be a moment behind.
	CachedGets []schema.GroupVersionResource
	Views      Views

	tickets tickets
}

// A Request is a request with its caller. Its context bounds the answer.
type Request struct {
	*http.Request
	Caller *access.Caller
	Info   *request.RequestInfo
	// Account is what whoever writes the answer charges it to.
	Account *meter.Account
	// Node names the view that the request was made in, or is empty.
	Node string
	// Arrived is when the request did. A consistent read reflects the writes before it.
	Arrived time.Time
	// OneOfMany marks a request that comes with many others for the same resource.
	// Together they are worth a mirror and a proof, even if one alone would not be.
	OneOfMany bool
	// Wake is called, and must not block, when a watch may have more to say.
	Wake func()
}

// IsWatch reports whether r is a watch.
func (r *Request) IsWatch() bool { return r.Info.IsResourceRequest && r.Info.Verb == verbWatch }

// IsList reports whether r is a list.
func (r *Request) IsList() bool { return r.Info.IsResourceRequest && r.Info.Verb == verbList }

// An Answer has exactly one of Object, List, Watch, Response and Failure.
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
	// Failure is the status that the caller is to get.
	Failure error
}

// maxAttempts bounds how often one request starts over because its mirror was
// replaced under it.
const maxAttempts = 3

// Serve answers a request, or returns nil if it is to be passed to the upstream as
// it is. That is never so for a watch, which needs a lease wherever it is served.
func (s *Service) Serve(r *Request) *Answer {
	for range maxAttempts {
		rd := &read{Service: s, Request: r}
		answer, err := rd.fromMirror()
		switch {
		case errors.Is(err, mirror.ErrClosed):
			continue
		case errors.Is(err, errForward) && r.IsWatch():
			return s.forwardWatch(r)
		case errors.Is(err, errForward):
			return nil
		case err != nil:
			answer = &Answer{Failure: err}
		}
		if rd.holding != nil && !answer.Forwarded {
			answer.Format, answer.Warnings = rd.format, rd.holding.Warnings
		}
		return answer
	}
	return &Answer{Failure: apierrors.NewServiceUnavailable("kubefan is refilling its mirror")}
}

// Forward has the upstream answer a get or list for which Serve returned nil.
func (s *Service) Forward(r *Request) *Answer {
	resp, err := s.send(r, r.URL, endToEnd(r.Header))
	return &Answer{Forwarded: true, Response: resp, Failure: err}
}

// Authorize returns a lease on a request, in its view if it is narrowed.
func (s *Service) Authorize(r *Request) (*access.Lease, error) {
	if err := s.resolveNode(r); err != nil {
		return nil, err
	}
	var node string
	if r.IsNarrowed() {
		node = r.Node
	}
	return s.Access.Authorize(r.Context(), r.Caller, r.Info, node, r.Wake)
}

// A read is a request on its way to being answered from a mirror.
type read struct {
	*Service
	*Request
	*query
	holding *view.Holding
	lease   *access.Lease
	guard   *podGuard
}

func (rd *read) fromMirror() (answer *Answer, err error) {
	defer func() {
		if rd.lease != nil && (answer == nil || answer.Watch == nil) {
			rd.lease.Release()
			rd.guard.close()
		}
	}()
	if rd.IsNarrowed() {
		err = rd.openView()
	} else {
		err = rd.openMirror()
	}
	if err != nil {
		return nil, err
	}

	switch rd.verb {
	case verbGet:
		answer, err = rd.get()
	case verbList:
		answer, err = rd.list()
	default:
		answer, err = rd.watch()
	}
	if err == nil && rd.table != nil {
		err = tabulate(*rd.table, answer)
	}
	return answer, err
}

// openMirror authorizes a read and finds its mirror, or has it forwarded.
func (rd *read) openMirror() (err error) {
	// The upstream words the error of an invalid request.
	if rd.query, err = parse(rd.Catalog, rd.Request); err != nil || rd.Caller.Anonymous() || rd.Caller.Verified() != nil || !rd.worthMirroring() {
		return errForward
	}
	rd.lease, err = rd.Authorize(rd.Request)
	if errors.Is(err, access.ErrMayNotReview) && rd.verb != verbWatch {
		return errForward
	} else if err != nil {
		return err
	}

	feed, err := rd.Pool.Open(rd.Context(), rd.resource, rd.format.Encoding)
	if _, refused := errors.AsType[*upstream.NotMirroredError](err); refused {
		return errForward
	} else if err != nil {
		return err
	}
	rd.holding = view.Whole(feed)
	return nil
}

// worthMirroring spares a review for a request that will be forwarded anyway.
func (rd *read) worthMirroring() bool {
	filled, refused := rd.Pool.Peek(rd.resource, rd.format.Encoding)
	switch {
	case refused:
		return false
	case rd.verb != verbGet || rd.OneOfMany || rd.hasCachedGets():
		return true
	default:
		// The upstream answers a consistent get as cheaply as it answers a barrier.
		return filled && rd.freshness != current
	}
}

func (rd *read) hasCachedGets() bool {
	return !rd.IsNarrowed() && slices.Contains(rd.CachedGets, rd.resource.GroupVersionResource)
}

// clearance returns a time as of which the caller may have the state that has
// just been read from the mirror. The lease may have lapsed during a fill or proof.
func (rd *read) clearance() (time.Time, error) {
	now := time.Now()
	horizon, err := rd.lease.Await(rd.Context())
	if err == nil {
		err = rd.guard.check()
	}
	switch {
	case err != nil:
		return time.Time{}, err
	case horizon.After(now):
		return now, nil
	case rd.holding.Mirror.UnchangedSince(rd.selector, horizon):
		return horizon, nil
	default:
		return time.Time{}, upstream.Unavailable(errors.New("the objects have changed since the caller's access was last confirmed"))
	}
}
