package reads

import (
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A layout says which of some pieces answers for an object that is in several: the one with the lowest
// rank, and of those the narrowest.
type layout struct {
	ranks map[view.Piece]int
	// overlaps is set if two of the pieces may have an object in common.
	overlaps bool
}

func newLayout(ranks map[view.Piece]int) layout {
	l := layout{ranks: ranks}
	var names, namespaces bool
	for p := range ranks {
		names, namespaces = names || p.Namespace == "" && p.Name != "", namespaces || p.Namespace != "" && p.Name == ""
		l.overlaps = l.overlaps || p.IsWithin(func(around view.Piece) bool { return around != p && l.has(around) })
	}
	l.overlaps = l.overlaps || names && namespaces
	return l
}

func layoutInOrder(pieces []view.Piece) layout {
	ranks := make(map[view.Piece]int, len(pieces))
	for i, p := range pieces {
		ranks[p] = i
	}
	return newLayout(ranks)
}

func (l layout) has(p view.Piece) bool {
	_, has := l.ranks[p]
	return has
}

// ownerOf returns the piece that answers for a part, of those that hold all of it. It reports false if none does.
func (l layout) ownerOf(part view.Piece) (owner view.Piece, ok bool) {
	for _, p := range part.Around() {
		if rank, has := l.ranks[p]; has && (!ok || rank <= l.ranks[owner]) {
			owner, ok = p, true
		}
	}
	return owner, ok
}

func (l layout) owns(p, part view.Piece) bool {
	owner, ok := l.ownerOf(part)
	return ok && owner == p
}

func pieceOf(o *wire.Object) view.Piece { return view.Piece{Namespace: o.Namespace, Name: o.Name} }
