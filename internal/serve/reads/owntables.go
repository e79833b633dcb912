package reads

import (
	"bytes"
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// errNoTables is the 503 of a read for which the upstream gives the server no Table.
var errNoTables = apierrors.NewServiceUnavailable("kubefan cannot get this table from its upstream")

// upstreamTables answers a read of a view.Part that wants Tables. Only the upstream knows their columns,
// and it would refuse most such callers, so the server asks under its own identity.
func (d *Delegator) upstreamTables(rd *read, part view.Part) (answer *Answer, err error) {
	from := ownTables{client: d.Upstream, root: part.Tables().Root, resource: rd.resource, version: rd.table.version, field: part.Field()}
	if part.Tables().ByName {
		answer, err = d.tablesByName(rd, from)
	} else if answer, err = from.read(rd.Request); err == nil && answer.Watch != nil {
		answer.Watch.lease, rd.lease = rd.lease, nil
	} else if err == nil {
		err = confirmNow(rd.Context(), rd.lease)
	}
	if err == nil && rd.verb == verbGet && !gjson.GetBytes(answer.Object.Raw, "rows.0").Exists() {
		return nil, apierrors.NewNotFound(rd.resource.GroupResource(), rd.selector.Name())
	}
	return answer, err
}

// tablesByName merges a read of each object that the source has.
func (d *Delegator) tablesByName(rd *read, from ownTables) (*Answer, error) {
	share := &sourceShare{source: rd.source, selector: rd.selector, arrived: rd.Arrived, lease: rd.lease}
	r, info, params := *rd.Request, *rd.Info, rd.URL.Query()
	if rd.lease = nil; r.IsWatch() {
		share.changed = wakeup.New()
	} else {
		info.Verb = verbList
	}
	params.Del("limit") // a list of such a source has one page
	r.Request, r.Info = r.Clone(r.Context()), &info
	r.URL.RawQuery = params.Encode()
	return d.fromShare(&r, share, func(r *Request) *Answer {
		answer, err := from.read(r)
		if err != nil {
			return &Answer{Failure: err}
		} else if answer.Watch != nil {
			answer.Watch.lease = pieceLease{share: share, piece: view.Asked(from.resource, r.Info)}
		}
		return answer
	})
}

// ownTables are the Tables of one resource that the server may read as itself.
type ownTables struct {
	client   *upstream.Client
	root     string // as in view.Tables
	resource *catalog.Resource
	version  string          // of meta.k8s.io
	field    fields.Selector // as from view.Part.Field
}

// tableParams are the caller's parameters that are passed on. None can widen what a request selects.
var tableParams = []string{
	"labelSelector", "limit", "continue", "resourceVersion", "resourceVersionMatch", "includeObject",
	"allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds",
}

// urlOf makes a list of a get, since the server need not have that verb.
func (t ownTables) urlOf(r *Request) (*url.URL, error) {
	own, asked, params := r.URL.Query(), view.Asked(t.resource, r.Info), url.Values{}
	terms := []fields.Selector{t.field}
	if r.Info.Verb == verbGet {
		own = url.Values{"resourceVersion": own["resourceVersion"], "includeObject": own["includeObject"]}
	} else if field, err := fields.ParseSelector(own.Get("fieldSelector")); err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	} else if !field.Empty() {
		terms = append(terms, field)
	}
	if asked.Name != "" {
		terms = append(terms, fields.OneTermEqualSelector(metav1.ObjectNameField, asked.Name))
	}
	terms = slices.DeleteFunc(terms, func(term fields.Selector) bool { return term == nil })
	params.Set("fieldSelector", fields.AndSelectors(terms...).String())
	for _, name := range tableParams {
		params[name] = own[name]
	}
	if r.IsWatch() {
		params.Set("watch", "true")
	}
	return &url.URL{Path: t.root + t.resource.Path(asked.Namespace), RawQuery: params.Encode()}, nil
}

// read answers a request that has been authorized. A watch has no lease yet.
func (t ownTables) read(r *Request) (*Answer, error) {
	u, err := t.urlOf(r)
	if err != nil {
		return nil, err
	}
	var relaying relayOptions
	if r.IsWatch() {
		u, relaying = askForEndOfState(u)
	}
	resp, err := t.open(r.Context(), u)
	if err != nil {
		return nil, err
	}
	if r.IsWatch() {
		w := watchFor(r, wire.JSON)
		w.lease, w.events = noLease{}, startRelay(resp.Body, w.Framing, r.Wake, relaying)
		w.schedule(time.Now())
		return &Answer{Forwarded: true, Warnings: resp.Header.Values("Warning"), Watch: w}, nil
	}
	answer, release, err := r.readBody(resp)
	if release(); err != nil { // a Table is written at once
		return nil, err
	}
	answer.Format, answer.Object.Raw = wire.Format{Encoding: wire.JSON}, bytes.TrimSpace(answer.Object.Raw)
	return answer, nil
}

// open fails with errNoTables, unless the fault is in the caller's parameters.
func (t ownTables) open(ctx context.Context, u *url.URL) (*http.Response, error) {
	if t.client.Away() != nil {
		return nil, errNoTables
	}
	ctx, cancel := context.WithCancel(ctx)
	defer t.client.WhenAway(cancel)()
	defer time.AfterFunc(upstream.RequestTimeout, cancel).Stop()
	resp, err := t.client.Get(ctx, u.Path, u.Query(), tableOptions{version: t.version}.accept())
	if err == nil {
		upstream.OnClose(resp, cancel)
		return resp, nil
	}
	cancel()
	if apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsResourceExpired(err) || storage.IsTooLargeResourceVersion(err) {
		return nil, err
	}
	klog.FromContext(ctx).V(2).Info("Cannot get a Table from the upstream", "path", u.Path, "err", err)
	return nil, errNoTables
}
