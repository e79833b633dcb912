package reads

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A pageToken is the continue token of a merged list. It names only what the caller may read, and
// any replica can answer it.
type pageToken struct {
	// RV is that of the list. No piece is older.
	RV    uint64     `json:"rv,omitempty"`
	Piece view.Piece `json:"piece"`
	// Continue is the piece's own token, if it has been begun.
	Continue string `json:"continue,omitempty"`
}

func (t pageToken) encode() (string, error) {
	text, err := json.Marshal(t)
	return base64.RawURLEncoding.EncodeToString(text), err
}

func decodePageToken(encoded string) (t pageToken, _ error) {
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || json.Unmarshal(text, &t) != nil {
		return t, apierrors.NewBadRequest(errContinue.Error())
	}
	return t, nil
}

// These are the answers to a list of which a piece is refused after all. Another grant may show some
// of its objects, so it cannot just be left out.
var (
	errShareChanged  = apierrors.NewResourceExpired("what the caller may read has changed since the first page; list again")
	errShareChanging = apierrors.NewGenericServerResponse(http.StatusServiceUnavailable, verbList, schema.GroupResource{}, "",
		"what the caller may read is changing; try again", 1, false)
)

// A mergedPage is one page of a merged list while it is being put together.
type mergedPage struct {
	*merge
	at     *position
	layout layout
	// complete says that at has all the earlier pages too, which it has not if another replica gave those.
	complete bool
	// next is the index of the piece that is to be read next, and inner its own continue token.
	next  int
	inner string
	// notOlderThan, unless it is zero, is a revision that is fresh enough for the list.
	notOlderThan uint64

	items      []*wire.Object
	warnings   []string
	fromMirror bool
	releases   []func()
}

// list is always consistent, as in a node's view, since no resourceVersion names a state of a share.
func (m *merge) list() (*Answer, error) {
	if m.options.ResourceVersionMatch == metav1.ResourceVersionMatchExact {
		return nil, apierrors.NewResourceExpired("a view has no history; list it as it is now")
	}
	ctx, cancel := withoutValues(m.Context())
	defer cancel()
	page, err := m.startPage(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := page.fill(ctx)
	if err != nil || answer.List == nil {
		page.release()
	} else {
		answer.List.release = page.release
	}
	return answer, err
}

func (m *merge) startPage(ctx context.Context) (_ *mergedPage, err error) {
	page := &mergedPage{merge: m, complete: true}
	var token pageToken
	if encoded := m.options.Continue; encoded != "" {
		if token, err = decodePageToken(encoded); err != nil {
			return nil, err
		}
		page.at = m.delegator.positions.take(m.key(), cue{continueToken: encoded})
		page.complete, page.inner, page.notOlderThan = page.at != nil, token.Continue, token.RV
	}
	if page.at == nil {
		pieces, err := m.share.Pieces(ctx, m)
		if err != nil {
			return nil, err
		}
		page.at = &position{form: m.form, rv: token.RV}
		for i, p := range pieces {
			page.at.pieces = append(page.at.pieces, &piecePosition{Piece: p, rank: i})
		}
	}
	m.form, page.layout = page.at.form, layoutInOrder(page.remaining())
	if m.options.Continue != "" {
		var found bool
		if page.next, found = page.layout.ranks[token.Piece]; !found {
			return nil, errShareChanged
		}
	}
	return page, nil
}

func (p *mergedPage) remaining() (pieces []view.Piece) {
	for _, piece := range p.at.pieces[p.next:] {
		pieces = append(pieces, piece.Piece)
	}
	return pieces
}

func (p *mergedPage) release() {
	for _, release := range p.releases {
		release()
	}
}

func (p *mergedPage) fill(ctx context.Context) (_ *Answer, err error) {
	want := feed.Freshness{Match: feed.Current, Arrived: p.Arrived}
	if p.notOlderThan != 0 {
		want.Match, want.RV = feed.NotOlderThan, p.notOlderThan
	}
	if p.share.Via() == nil {
		want.Bypass = func(rv uint64, done func()) bool {
			p.serve, p.notOlderThan, p.releases = p.delegator.forwardOrServe, rv, append(p.releases, done)
			return true
		}
	}
	// The upstream makes a second consistent read wait for its timer. So unless a mirror has been
	// proven for all, one piece goes first, and the others need only be as new as that.
	width := 1
	if p.prepare(ctx, p.remaining(), want) || p.notOlderThan != 0 {
		width = piecesAtOnce
	}
	for full := false; !full && p.next < len(p.at.pieces); width = piecesAtOnce {
		if full, err = p.readNext(ctx, width); err != nil {
			return nil, err
		}
		if width == 1 && p.resource.Origin != catalog.Aggregated {
			p.notOlderThan = p.at.rv
		}
	}
	return p.finish(ctx)
}

// forwardOrServe has the upstream answer a list, or else a mirror after all, as when the gateway
// may not impersonate the caller.
func (d *Delegator) forwardOrServe(r *Request) *Answer {
	if resp := (askUpstream{d, r}).ask(nil, r.Header); resp != nil {
		return forwarded(resp)
	}
	return d.ServeOrForward(r)
}

// A piecePage is the answer to the list of one piece.
type piecePage struct {
	meta       metav1.ListMeta
	items      []*wire.Object
	tombstones []*wire.Object // one for each item, unless there is a mark
	mark       mirror.Mark
	warnings   []string
	release    func()
	err        error
}

// readNext reads some pieces at once, and adds those that fit. It reports whether the page is full.
func (p *mergedPage) readNext(ctx context.Context, width int) (full bool, _ error) {
	pieces := p.at.pieces[p.next:min(p.next+width, len(p.at.pieces))]
	pages := make([]piecePage, len(pieces))
	var reading sync.WaitGroup
	for i, piece := range pieces {
		params := url.Values{}
		if p.options.Limit > 0 {
			params.Set("limit", strconv.FormatInt(p.options.Limit-int64(len(p.items)), 10))
		}
		if i == 0 && p.inner != "" {
			params.Set("continue", p.inner)
		} else if p.notOlderThan != 0 {
			notOlderThan(params, p.notOlderThan)
		}
		reading.Go(func() { pages[i] = p.readPiece(ctx, piece.Piece, params) })
	}
	reading.Wait()
	for _, page := range pages {
		if page.release != nil {
			p.releases = append(p.releases, page.release)
		}
	}

	for i, page := range pages {
		switch limit := int(p.options.Limit); {
		case apierrors.IsForbidden(page.err) && p.options.Continue != "":
			return false, errShareChanged
		case apierrors.IsForbidden(page.err):
			return false, errShareChanging
		case page.err != nil:
			return false, page.err
		case limit > 0 && i > 0 && len(p.items)+len(page.items) > limit:
			return true, nil
		default:
			p.add(pieces[i], page)
		}
		if p.inner = page.meta.Continue; p.inner != "" {
			return true, nil
		}
		p.next++
	}
	return p.options.Limit > 0 && int64(len(p.items)) >= p.options.Limit, nil
}

func (m *merge) readPiece(ctx context.Context, p view.Piece, params url.Values) (page piecePage) {
	r, err := m.requestFor(ctx, p, params)
	if err != nil {
		return piecePage{err: err}
	}
	answer := m.serve(r)
	if err := failureOf(answer); err != nil {
		return piecePage{err: err}
	}
	if list := answer.List; list != nil {
		return piecePage{meta: list.Meta, items: list.Items, mark: list.mark, warnings: answer.Warnings, release: list.Release}
	}

	if resp := answer.Response; resp != nil {
		if answer, page.release, page.err = m.readBody(resp); page.err != nil {
			return page
		}
	}
	var objects []forwardedObject
	if page.meta, objects, err = m.form.readList(answer.Object.Raw); err != nil {
		page.err = apierrors.NewInternalError(err)
	}
	page.warnings = answer.Warnings
	for _, o := range objects {
		page.items, page.tombstones = append(page.items, o.object), append(page.tombstones, o.tombstone)
	}
	return page
}

func (p *mergedPage) add(piece *piecePosition, page piecePage) {
	first := piece.rv == 0
	piece.rv = revisionOf(page.meta.ResourceVersion)
	if p.options.Continue == "" && (p.at.rv == 0 || piece.rv < p.at.rv) {
		p.at.rv = piece.rv
	}
	// All the pages of a piece are of one state, so the mark of any one is that of all.
	if page.mark != (mirror.Mark{}) {
		piece.mark, piece.tombstones, p.fromMirror = page.mark, nil, true
	} else if first {
		piece.tombstones = map[string]*wire.Object{}
	}
	for i, o := range page.items {
		if p.layout.overlaps && !p.layout.owns(piece.Piece, pieceOf(o)) {
			continue
		}
		p.items, p.at.newest = append(p.items, o), max(p.at.newest, o.RV)
		if piece.tombstones != nil {
			piece.tombstones[o.Key] = page.tombstones[i]
		}
	}
	if p.warnings == nil {
		p.warnings = page.warnings
	}
}

func (p *mergedPage) finish(ctx context.Context) (_ *Answer, err error) {
	if p.at.rv == 0 && len(p.items) == 0 {
		if p.at.rv, err = p.share.Revision(ctx); err != nil {
			return nil, err
		}
	}
	if lease := p.share.Lease(); lease != nil {
		if err := confirmNow(ctx, lease); err != nil {
			return nil, err
		}
	}

	var meta metav1.ListMeta
	if p.at.rv != 0 {
		meta.ResourceVersion = strconv.FormatUint(p.at.rv, 10)
	}
	next := p.cueFor(p.at)
	if p.next < len(p.at.pieces) {
		if meta.Continue, err = (pageToken{p.at.rv, p.at.pieces[p.next].Piece, p.inner}).encode(); err != nil {
			return nil, err
		}
		next = cue{continueToken: meta.Continue}
	}
	answer := p.form.list(meta, p.items)
	answer.Format, answer.Warnings, answer.Forwarded = p.format, p.warnings, !p.fromMirror && len(p.at.pieces) > 0
	if p.complete && (p.at.rv != 0 || meta.Continue != "") {
		p.delegator.positions.save(p.key(), next, p.at, p.Memory)
	}
	return answer, nil
}
