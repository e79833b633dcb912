package reads

import (
	"errors"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// errForward ends an attempt to answer from a mirror, and has the request forwarded.
var errForward = errors.New("no mirror can answer the request")

// A Delegator decides whether a request is answered from a view, from a mirror or by the upstream.
type Delegator struct {
	Catalog  *catalog.Catalog
	Pool     *feed.Pool
	Upstream *upstream.Client
	Access   *access.Controller
	// CachedGets are the resources for which a mirror may answer a get that has no
	// resourceVersion, although it may be a moment behind.
	CachedGets []schema.GroupVersionResource
	// Patience is as in upstream.WithPatience.
	Patience time.Duration
	// UnleasedTimeout is how long a forwarded watch lasts that cannot be given a lease.
	UnleasedTimeout time.Duration

	positions positions
}

// Serve answers a request, or returns nil if it is to be passed to the upstream as
// it is. That is never so for a watch, whose access must be checked again wherever it is served.
func (d *Delegator) Serve(r *Request) *Answer {
	if answer := d.ServeView(r); answer != nil {
		return answer
	}
	attempt := func(r *Request) *Answer {
		return retryIfReplaced(func() (*Answer, error) { return d.fromMirror(r) })
	}
	answer := attempt(d.impatient(r))
	// The gateway's own review, fill or proof may have failed.
	if !answer.Forwarded && access.MayForward(answer.Failure, r.IsWatch()) {
		if forwarded := d.forwardInstead(r); forwarded != nil {
			return forwarded
		}
		if errors.Is(answer.Failure, upstream.ErrSlow) {
			answer = attempt(r)
		}
	}
	switch {
	case !errors.Is(answer.Failure, errForward):
		return answer
	case r.IsWatch():
		return d.forwardWatch(r)
	default:
		return nil
	}
}

// ServeOrForward is Serve for a get, list or watch whose answer cannot simply be passed through.
func (d *Delegator) ServeOrForward(r *Request) *Answer {
	if answer := d.Serve(r); answer != nil {
		return answer
	}
	return d.Forward(r)
}

// impatient returns a copy of r that does not wait for work of the gateway's that has stalled.
func (d *Delegator) impatient(r *Request) *Request {
	changed := *r
	changed.Request = r.WithContext(upstream.WithPatience(r.Context(), d.Patience))
	return &changed
}

// forwardInstead has the upstream answer a read that a mirror should have. It returns nil if
// the upstream is away, or the gateway may not impersonate the caller.
func (d *Delegator) forwardInstead(r *Request) (answer *Answer) {
	fallback := *r
	if fallback.failIfAway = true; r.IsWatch() {
		answer = d.forwardWatch(&fallback)
	} else {
		answer = d.Forward(&fallback)
	}
	if answer.Response != nil && answer.Response.StatusCode == http.StatusServiceUnavailable {
		answer = &Answer{Failure: upstream.ResponseError(answer.Response)}
	}
	if upstream.IsOutage(answer.Failure) {
		return nil
	}
	return answer
}

// Check authorizes a request as Serve would, and does not answer it.
func (d *Delegator) Check(r *Request) error {
	if narrowed, err := d.checkInView(r); narrowed || err != nil {
		return err
	}
	return d.Access.Check(d.impatient(r).Context(), r.Caller, r.Info)
}

// retryIfReplaced makes another attempt at an answer if the source was replaced during the last.
func retryIfReplaced(attempt func() (*Answer, error)) *Answer {
	const maxAttempts = 3
	for range maxAttempts {
		switch answer, err := attempt(); {
		case err == nil:
			return answer
		case !errors.Is(err, mirror.ErrClosed):
			return &Answer{Failure: err}
		}
	}
	return &Answer{Failure: apierrors.NewServiceUnavailable("kubefan is refilling its mirror")}
}

func (d *Delegator) fromMirror(r *Request) (_ *Answer, err error) {
	rd := &read{Request: r, fallback: askUpstream{d, r}}
	// The upstream words the error of an invalid request.
	if rd.query, err = parse(d.Catalog, r, parseOptions{}); err != nil || r.Caller.Anonymous() || !d.worthMirroring(rd) {
		return nil, errForward
	}
	rd.lease, err = d.Access.Authorize(r.Context(), r.Caller, r.Info, nil, r.Wake)
	defer rd.releaseLease()
	if upstreamDecides(rd, err) {
		return nil, errForward
	} else if err != nil {
		return nil, err
	}

	f, err := d.Pool.Open(r.Context(), rd.resource, rd.format.Encoding)
	if _, refused := errors.AsType[*feed.NotMirroredError](err); refused || err == nil && !f.UpstreamAccepts(rd.field) {
		return nil, errForward
	} else if err != nil {
		return nil, err
	}
	rd.source = f.ForRead()

	if d.isCachedGet(rd) && rd.freshness.Match == feed.Current {
		rd.freshness.Match = feed.Any
		answer, err := rd.answer()
		if err == nil && apierrors.IsNotFound(answer.Failure) {
			return nil, errForward // so that a new object is never reported absent
		}
		return answer, err
	}
	return rd.answer()
}

// upstreamDecides reports whether a read is to be forwarded, given how its authorization ended.
func upstreamDecides(rd *read, err error) bool {
	if access.IsUndecided(err) {
		return false // Serve sees to that
	}
	// What impersonation allows beyond the plain verb depends on each server's feature gates.
	return rd.Caller.DelegatesImpersonation() && (err != nil || rd.lease.Constrained())
}

// worthMirroring spares a review for a request that will be forwarded anyway.
func (d *Delegator) worthMirroring(rd *read) bool {
	filled, refused := d.Pool.Peek(rd.resource, rd.format.Encoding)
	switch {
	case refused:
		return false
	case rd.verb != verbGet || rd.OneOfMany || d.isCachedGet(rd):
		return true
	default:
		// The upstream answers a consistent get as cheaply as it answers a barrier.
		return filled && rd.freshness.Match != feed.Current
	}
}

func (d *Delegator) isCachedGet(rd *read) bool {
	return rd.verb == verbGet && slices.Contains(d.CachedGets, rd.resource.GroupVersionResource)
}
