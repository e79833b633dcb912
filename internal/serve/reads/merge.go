package reads

import (
	"context"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A merge is a list or watch of a view.Share. It makes one plain request for each piece, which is
// authorized and answered as if the caller had made it, and joins the answers. So it cannot show
// more than the caller could get without the view.
type merge struct {
	*Request
	delegator *Delegator
	resource  *catalog.Resource
	options   *internalversion.ListOptions
	format    wire.Format
	form      form
	share     view.Share
	// serve answers the request for a piece.
	serve func(*Request) *Answer
}

// piecesAtOnce bounds the requests for pieces that one merge has under way.
const piecesAtOnce = 16

// fromShare answers a read of a share, which it closes when the answer no longer needs it.
func (d *Delegator) fromShare(r *Request, share view.Share, serve func(*Request) *Answer) (answer *Answer, err error) {
	defer func() {
		if err != nil || answer.Watch == nil {
			closeShare(share)
		}
	}()
	m := &merge{Request: r, delegator: d, share: share, serve: serve}
	if m.resource = d.Catalog.Lookup(resourceOf(r.Info)); m.resource == nil {
		return nil, errNoRoute
	} else if _, _, ok := target(m.resource, r.Info, r.URL); !ok {
		return nil, errNoRoute
	}
	if m.options, err = decodeOptions(r.URL.RawQuery, verbList); err != nil {
		return nil, err
	}

	q := &query{resource: m.resource, verb: r.Info.Verb, field: m.options.FieldSelector}
	if err := q.negotiate(r, true); err != nil {
		return nil, err
	}
	if m.format, m.form = q.format, (objectForm{q.format, m.resource}); q.table != nil {
		m.form = &tableForm{tableOptions: *q.table}
	}
	if !r.IsWatch() {
		return m.list()
	}
	if err = q.setFreshness(m.options); err == nil {
		err = q.setWatch(m.options)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return m.watch(q)
}

func closeShare(share view.Share) {
	if share.Close(); share.Lease() != nil {
		share.Lease().Release()
	}
}

// withoutValues returns a context that ends with that of a request but lacks its values, so that
// the decisions about its pieces are not taken for its own in the audit log.
func withoutValues(request context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), klog.FromContext(request)))
	stop := context.AfterFunc(request, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// fieldOf returns the field selector of the request for a piece.
func (m *merge) fieldOf(p view.Piece) fields.Selector {
	var terms []fields.Selector
	if p.Name != "" {
		terms = append(terms, fields.OneTermEqualSelector(metav1.ObjectNameField, p.Name))
	}
	if own := m.options.FieldSelector; own != nil && !own.Empty() {
		terms = append(terms, own)
	}
	return fields.AndSelectors(terms...)
}

// requestFor returns the request for a piece, with the caller's selectors and some more parameters.
func (m *merge) requestFor(ctx context.Context, p view.Piece, params url.Values) (*Request, error) {
	if field := m.fieldOf(p); !field.Empty() {
		params.Set("fieldSelector", field.String())
	}
	if label := m.options.LabelSelector; label != nil && !label.Empty() {
		params.Set("labelSelector", label.String())
	}
	if m.IsWatch() {
		params.Set("watch", "true")
	}
	params.Set("pretty", "false") // whatever the User-Agent
	header := http.Header{"Accept": {m.form.ask(params, !m.IsWatch())}}
	for _, name := range []string{"User-Agent", "X-Forwarded-For", "Audit-Id"} {
		header[name] = m.Header[name]
	}
	u := &url.URL{Path: m.resource.Path(p.Namespace), RawQuery: params.Encode()}
	plain := (&http.Request{Method: http.MethodGet, URL: u, Header: header, RemoteAddr: m.RemoteAddr}).WithContext(ctx)
	info, err := InfoOf(plain)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	return &Request{Request: plain, Caller: m.Caller, Info: info, View: m.share.Via(), Arrived: m.Arrived, Memory: m.Memory}, nil
}

// Check is as in view.Reader.
func (m *merge) Check(ctx context.Context, p view.Piece) error {
	r, err := m.requestFor(ctx, p, url.Values{})
	if err != nil {
		return err
	}
	return m.delegator.Check(r)
}

// Holds is as in view.Reader. A list keeps no leases.
func (*merge) Holds(view.Piece) bool { return false }

// prepare has the mirror, if one is to answer for the pieces, proven fresh for all of them in one
// round. It reports whether there is one. A failure is left for the requests themselves to meet.
func (m *merge) prepare(ctx context.Context, pieces []view.Piece, want feed.Freshness) (mirrored bool) {
	if len(pieces) < 2 {
		return false
	}
	d := m.delegator
	first, err := m.requestFor(ctx, pieces[0], url.Values{})
	if err != nil {
		return false
	}
	q, err := parse(d.Catalog, first, parseOptions{})
	if err != nil {
		return false
	}
	selectors := make([]*selector.Selector, len(pieces))
	for i, p := range pieces {
		if selectors[i], err = selector.New(m.resource.Schema, p.Namespace, m.options.LabelSelector, m.fieldOf(p)); err != nil {
			return false
		}
	}
	ctx = upstream.WithPatience(ctx, d.Patience)
	f, err := d.Pool.Open(ctx, m.resource, q.format.Encoding)
	return err == nil && f.Prepare(ctx, want, selectors) == nil
}

// failureOf returns why an answer has no objects, or nil. It closes the upstream's response if that is a failure.
func failureOf(answer *Answer) error {
	if resp := answer.Response; resp != nil && resp.StatusCode != http.StatusOK {
		return upstream.ResponseError(resp)
	}
	return answer.Failure
}
