package reads

import (
	"errors"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// ServeView answers a request that its view narrows or refuses. For any other it returns nil.
// Of the Delegator, a view with no shares needs only Catalog and Upstream.
func (d *Delegator) ServeView(r *Request) *Answer {
	if r.View == nil {
		return nil
	}
	return retryIfReplaced(func() (*Answer, error) {
		if part, err := r.View.Part(r.Context(), r.Caller, r.Info); err != nil {
			return nil, err
		} else if part != nil {
			return d.fromPart(r, part)
		}
		share, err := r.View.Share(r.Context(), r.Caller, r.Info, r.Wake)
		if share == nil {
			return nil, err
		}
		return d.fromShare(r, share, d.ServeOrForward)
	})
}

// checkInView authorizes a request as ServeView would, and reports whether that would answer it.
func (d *Delegator) checkInView(r *Request) (narrowed bool, _ error) {
	if r.View == nil {
		return false, nil
	}
	switch part, err := r.View.Part(r.Context(), r.Caller, r.Info); {
	case apierrors.IsNotFound(err): // the caller may be told that, as of any absent object
		return true, nil
	case err != nil:
		return false, err
	case part != nil:
		lease, err := part.Authorize(r.Context(), nil)
		if err == nil {
			lease.Release()
		}
		return true, err
	}
	share, err := r.View.Share(r.Context(), r.Caller, r.Info, nil)
	if share == nil {
		return false, err
	}
	closeShare(share)
	return true, nil
}

// ViewAllows reports whether the view of r would answer a read with some attributes, although the
// cluster may not allow its caller that read.
func (d *Delegator) ViewAllows(r *Request, a *authorizationv1.ResourceAttributes) bool {
	resource := d.Catalog.Find(schema.GroupResource{Group: a.Group, Resource: a.Resource}.String())
	if resource == nil || a.Subresource != "" || a.Verb != verbGet && a.Verb != verbList && a.Verb != verbWatch {
		return false
	}
	ctx, cancel := withoutValues(r.Context())
	defer cancel()
	asked := &Request{Request: r.WithContext(ctx), Caller: r.Caller, View: r.View, Info: &request.RequestInfo{
		IsResourceRequest: true, Verb: a.Verb, APIGroup: resource.Group, APIVersion: resource.Version, Resource: resource.Resource,
		Namespace: a.Namespace, Name: a.Name,
	}}
	if part, err := r.View.Part(ctx, r.Caller, asked.Info); part == nil && (err != nil || resource.Namespaced && a.Namespace != "") {
		return false // in one namespace, a share shows only what the cluster allows
	}
	narrowed, err := d.checkInView(asked)
	return narrowed && err == nil
}

func (d *Delegator) fromPart(r *Request, part view.Part) (*Answer, error) {
	answer, err := d.readPart(r, part, func(rd *read) (*Answer, error) {
		if rd.table == nil {
			return rd.answer()
		}
		return d.upstreamTables(rd, part)
	})
	if errors.Is(err, errNoTables) && !part.Tables().Required {
		return d.readPart(r, part, (*read).answer)
	}
	return answer, err
}

// readPart authorizes a read, opens its source, and has it answered.
func (d *Delegator) readPart(r *Request, part view.Part, answer func(*read) (*Answer, error)) (_ *Answer, err error) {
	rd := &read{Request: r, fallback: noFallback{}}
	if rd.lease, err = part.Authorize(r.Context(), r.Wake); err != nil {
		return nil, err
	}
	defer rd.releaseLease()
	if rd.query, err = parse(d.Catalog, r, parseOptions{field: part.Field(), cannotForward: true}); err != nil {
		return nil, err
	}
	params := r.URL.Query()
	var key string
	if rd.verb == verbGet && rd.freshness.Match == feed.Current {
		key = wire.Key(rd.selector.Namespace(), rd.selector.Name())
	}
	rd.source, err = part.Open(r.Context(), rd.lease, view.Read{
		Resource: rd.resource, Encoding: rd.format.Encoding, Info: r.Info, Caller: r.Caller, Connection: r.RemoteAddr,
		Selectors: fmt.Sprintf("%q", []string{rd.selector.Namespace(), rd.selector.Name(), params.Get("labelSelector"), params.Get("fieldSelector")}),
		Key:       key, LaterPage: rd.from != "", Arrived: r.Arrived, Wake: r.Wake,
	})
	if err != nil {
		return nil, err
	}
	return answer(rd)
}
