package view

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/access"
)

// A Share is what one list or watch in a view sees of a resource, as the pieces that plain requests
// ask for. One goroutine at a time may use it, and it must be closed.
type Share interface {
	// Pieces returns those that the share has now, in order. None is within another, but two may
	// have an object in common. It fails with mirror.ErrClosed if it is worth calling again, or with a status.
	Pieces(context.Context, Reader) ([]Piece, error)
	// Changed yields when Pieces may return others. That a piece has been refused is for its reader to notice.
	Changed() <-chan struct{}
	// Revision returns a resourceVersion that is as recent as the read, for a share with no pieces.
	Revision(context.Context) (uint64, error)
	// Via returns the view in which the request for a piece is made, or nil.
	Via() View
	// Lease returns the one that the read needs beside those of its pieces, or nil. Close does not release it.
	Lease() *access.Lease
	Close()
}

// A Reader is the read that a Share is for.
type Reader interface {
	// Check authorizes the request for a piece. It may be called concurrently.
	Check(context.Context, Piece) error
	// Holds reports whether the reader has a lease on all of a piece, and so would hear of its loss.
	Holds(Piece) bool
}

// A Piece is the objects of a resource in a namespace and with a name. An empty one stands for all.
type Piece struct{ Namespace, Name string }

// Around returns p and the pieces that it is within, from the widest. Some may be the same.
func (p Piece) Around() [4]Piece { return [4]Piece{{}, {Name: p.Name}, {Namespace: p.Namespace}, p} }

// IsWithin reports whether a piece for which has reports true holds all of p.
func (p Piece) IsWithin(has func(Piece) bool) bool {
	around := p.Around()
	return slices.ContainsFunc(around[:], has)
}

// Intersect returns what two pieces have in common, if they can have anything.
func (p Piece) Intersect(other Piece) (_ Piece, ok bool) {
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	return Piece{cmp.Or(p.Namespace, other.Namespace), cmp.Or(p.Name, other.Name)}, agree(p.Namespace, other.Namespace) && agree(p.Name, other.Name)
}

// Compare orders pieces as a list orders the keys of their objects.
func (p Piece) Compare(other Piece) int {
	if p.Namespace == other.Namespace {
		return strings.Compare(p.Name, other.Name)
	}
	return strings.Compare(p.Namespace+"/", other.Namespace+"/")
}

// Asked returns the piece to which a list or watch confines itself.
func Asked(resource *catalog.Resource, info *request.RequestInfo) Piece {
	asked := Piece{Name: info.Name}
	if resource.Namespaced {
		asked.Namespace = info.Namespace
	}
	return asked
}
