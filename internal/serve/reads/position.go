package reads

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// No resourceVersion says which pieces of a share a client holds. So the gateway remembers that for
// a moment after each list, and after each watch that ends cleanly, for the watch that is to follow.

// A position is what a client holds of a share.
type position struct {
	// pieces are in the order of their ranks.
	pieces []*piecePosition
	form   form
	// rv is the resourceVersion that the client will present.
	rv uint64
	// newest is at least the resourceVersion of each object that the client has been sent, and
	// the revision at which its share last changed.
	newest uint64
}

// A piecePosition is what a client holds of one piece.
type piecePosition struct {
	view.Piece
	rank int // as in layout
	// rv is the revision of the client's state, or zero if it has none.
	rv uint64
	// At most one of these two is set, and says which objects are in that state.
	mark       mirror.Mark
	tombstones map[string]*wire.Object // by key
}

// objects reports false if it is not known which objects the client holds.
func (p *piecePosition) objects() (_ []*wire.Object, known bool) {
	if p.tombstones == nil {
		return p.mark.Objects()
	}
	return slices.SortedFunc(maps.Values(p.tombstones), func(a, b *wire.Object) int { return strings.Compare(a.Key, b.Key) }), true
}

// What a position counts for in the memory budget, in bytes.
const piecePositionMemory, tombstoneMemory = 512, 768

func (p *position) memory() (size int64) {
	for _, piece := range p.pieces {
		size += int64(piecePositionMemory + len(piece.tombstones)*tombstoneMemory)
	}
	return size
}

func (p *position) clone() *position {
	cloned := *p
	cloned.pieces = make([]*piecePosition, len(p.pieces))
	for i, piece := range p.pieces {
		cloned.pieces[i] = new(*piece)
		cloned.pieces[i].tombstones = maps.Clone(piece.tombstones)
	}
	return &cloned
}

func (p *position) hasSamePieces(other *position) bool {
	return slices.EqualFunc(p.pieces, other.pieces, func(a, b *piecePosition) bool { return a.Piece == b.Piece })
}

const (
	// positionLifetime is how soon a watch or a page must follow what it continues.
	positionLifetime = 30 * time.Second
	// maxPositions bounds those of one caller's reads that are alike, since most lists have no watch.
	maxPositions = 8
)

// A readKey is what a list, its pages and the watches that continue it have in common.
type readKey struct{ caller, read [sha256.Size]byte }

func (m *merge) key() readKey {
	params := m.URL.Query()
	return readKey{m.Caller.ID(), sha256.Sum256(fmt.Appendf(nil, "%q", []any{
		m.View.Root(), m.resource, view.Asked(m.resource, m.Info), m.form.ask(url.Values{}, false),
		params.Get("labelSelector"), params.Get("fieldSelector"), params.Get("includeObject"),
	}))}
}

// A cue is what a client presents in order to continue from a position.
type cue struct {
	rv            uint64
	continueToken string
	// connection is empty unless only a request on that one may present the cue.
	connection string
}

// cueFor returns the cue of a watch that is to follow. Another client with the same credential can
// come with the same resourceVersion if that is also an object's, or if it had another share there.
func (m *merge) cueFor(p *position) cue {
	if p.newest >= p.rv {
		return cue{rv: p.rv, connection: m.RemoteAddr}
	}
	return cue{rv: p.rv}
}

// positions are those that a client may still continue from. The zero value works.
type positions struct {
	mu     sync.Mutex                   // guards byRead
	byRead map[readKey][]*savedPosition // oldest first
}

type savedPosition struct {
	cue      cue
	position *position // nil if the cue has been given for different pieces
	uses     int       // that are left: one for each time that the cue was given
	memory   *budget.Claim
	expiry   *time.Timer
}

// save keeps a position, which it takes over, if the caller has the memory for it. If the cue has
// been given before, the earlier position stands: to hear of a change twice does no lasting harm.
func (ps *positions) save(key readKey, c cue, p *position, request *budget.Claim) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if saved := ps.find(key, c); saved != nil {
		if saved.uses++; saved.position != nil && !saved.position.hasSamePieces(p) {
			saved.position = nil
		} else if saved.position != nil {
			saved.expiry.Reset(positionLifetime)
		}
		return
	}

	saved := &savedPosition{cue: c, position: p, uses: 1, memory: request.Detach()}
	if saved.memory.Take(p.memory()) != nil {
		for _, piece := range p.pieces {
			piece.tombstones = nil
		}
		if saved.memory.Take(p.memory()) != nil {
			return
		}
	}
	saved.expiry = time.AfterFunc(positionLifetime, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		ps.remove(key, saved)
	})
	if ps.byRead == nil {
		ps.byRead = map[readKey][]*savedPosition{}
	}
	if ps.byRead[key] = append(ps.byRead[key], saved); len(ps.byRead[key]) > maxPositions {
		ps.remove(key, ps.byRead[key][0])
	}
}

// take returns the position that a client holds, or nil if that is not known.
func (ps *positions) take(key readKey, c cue) *position {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	saved := cmp.Or(ps.find(key, c), ps.find(key, cue{rv: c.rv, continueToken: c.continueToken}))
	if saved == nil {
		return nil
	}
	if saved.uses--; saved.uses == 0 {
		ps.remove(key, saved)
	} else if saved.position != nil {
		return saved.position.clone()
	}
	return saved.position
}

// find and remove require ps.mu.
func (ps *positions) find(key readKey, c cue) *savedPosition {
	for _, saved := range ps.byRead[key] {
		if saved.cue == c {
			return saved
		}
	}
	return nil
}

func (ps *positions) remove(key readKey, saved *savedPosition) {
	saved.expiry.Stop()
	saved.memory.Close()
	if left := slices.DeleteFunc(ps.byRead[key], func(other *savedPosition) bool { return other == saved }); len(left) > 0 {
		ps.byRead[key] = left
	} else {
		delete(ps.byRead, key)
	}
}
