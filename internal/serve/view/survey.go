package view

import (
	"context"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// checksAtOnce is as many reviews as one caller may have under way.
const checksAtOnce = 16

// A survey is the reviews of one call of Pieces.
type survey struct {
	share   *namespaceShare
	reader  Reader
	granted sets.Set[Piece] // by RBAC's bindings
	// polls is set if earlier denials do not count, and trustsLeases if the reader's leases do.
	polls, trustsLeases bool

	allowed  sets.Set[Piece]
	disputed bool // whether the cluster has denied a piece that RBAC grants
}

// ask adds to allowed those of some pieces that the caller may read.
func (q *survey) ask(ctx context.Context, pieces ...Piece) error {
	s := q.share
	var unknown []Piece
	for _, p := range pieces {
		if q.trustsLeases && q.reader.Holds(p) && (!s.isAllNamespaces(p) || s.holdsGetOfAll()) {
			q.allowed.Insert(p)
		} else if !s.denied.Has(p) || p.IsWithin(q.granted.Has) {
			unknown = append(unknown, p)
		}
	}

	allowed := make([]bool, len(unknown))
	checks, ctx := errgroup.WithContext(ctx)
	checks.SetLimit(checksAtOnce)
	for i, p := range unknown {
		checks.Go(func() error {
			err := q.check(ctx, p)
			if allowed[i] = err == nil; apierrors.IsForbidden(err) {
				return nil
			}
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return undecidedAs503(err)
	}
	for i, p := range unknown {
		if allowed[i] {
			q.allowed.Insert(p)
			s.denied.Delete(p)
		} else {
			s.denied.Insert(p)
			// RBAC's grant of get says nothing of a list or watch of all Namespaces.
			q.disputed = q.disputed || p.IsWithin(q.granted.Has) && !s.isAllNamespaces(p)
		}
	}
	return nil
}

func (q *survey) check(ctx context.Context, p Piece) error {
	if err := ctx.Err(); err != nil {
		return upstream.Unavailable(err)
	}
	if s := q.share; s.isAllNamespaces(p) {
		if err := s.authorizeGetOfAll(ctx); err != nil {
			return err
		}
	}
	return q.reader.Check(ctx, p)
}

func (s *namespaceShare) isAllNamespaces(p Piece) bool { return s.ofNamespaces && p.Name == "" }

// authorizeGetOfAll takes a lease on getting every Namespace. The view shows only those that the
// caller may get, and the piece's own lease is on the list or watch.
func (s *namespaceShare) authorizeGetOfAll(ctx context.Context) (err error) {
	s.releaseGetOfAll()
	s.getOfAll, err = s.view.views.Access.Authorize(ctx, s.caller, onNamespaces("get", ""), nil, s.changed.Raise)
	return err
}

func (s *namespaceShare) holdsGetOfAll() bool {
	if s.getOfAll == nil {
		return false
	}
	_, err := s.getOfAll.ConfirmedUntil()
	return err == nil
}

func (s *namespaceShare) releaseGetOfAll() {
	if s.getOfAll != nil {
		s.getOfAll.Release()
		s.getOfAll = nil
	}
}
