package view

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/access"
)

const (
	// firstRetry is when a grant of RBAC's that the cluster denied is asked about again. The
	// cluster's authorizer may have yet to hear of it. The pause then doubles.
	firstRetry = 100 * time.Millisecond

	// Nothing shows when a webhook authorizer changes its mind, so open watches ask again. They wait
	// for pollTime for each piece that any of them has to ask about, and at least for minPollInterval.
	pollTime, minPollInterval = 10 * time.Millisecond, 5 * time.Second
)

var errRBACUnknown = apierrors.NewServiceUnavailable(
	"this view needs kubefan to be watching roles, rolebindings, clusterroles and clusterrolebindings, and it is not; check its grants and its log")

// A namespaceShare is the pieces of a resource that a caller may read. The cluster decides each
// by a review. RBAC's bindings only say which to ask about.
type namespaceShare struct {
	view         namespaceView
	caller       *access.Caller
	asked        Piece
	ofNamespaces bool // whether the resource is Namespaces
	isWatch      bool
	lease        *access.Lease
	getOfAll     *access.Lease // see authorizeGetOfAll
	grants       *access.GrantFinder
	namespaces   *namespaceSet
	changed      wakeup.Signal

	// denied has the pieces that the cluster has refused since the last poll.
	denied sets.Set[Piece]
	pollAt time.Time
	polled int64         // its part of NamespaceViews.polled
	retry  time.Duration // zero unless the cluster denies a grant of RBAC's
	timer  *time.Timer
}

func (s *namespaceShare) Changed() <-chan struct{} { return s.changed }
func (s *namespaceShare) Lease() *access.Lease     { return s.lease }

func (s *namespaceShare) Via() View {
	if s.ofNamespaces {
		return gettableNamespaces{s.view}
	}
	return nil
}

func (s *namespaceShare) Revision(ctx context.Context) (uint64, error) {
	_, rv, err := s.view.newNamespaceSet(metav1.NamespaceDefault, nil).read(ctx)
	return rv, err
}

func (s *namespaceShare) Close() {
	s.releaseGetOfAll()
	s.grants.Close()
	s.namespaces.close()
	s.view.views.polled.Add(-s.polled)
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *namespaceShare) Pieces(ctx context.Context, reader Reader) ([]Piece, error) {
	if s.asked.Namespace != "" {
		return s.inOneNamespace(ctx, reader)
	}
	grants, err := s.grants.Find(ctx)
	if err != nil {
		return nil, undecidedAs503(err)
	}
	q := &survey{share: s, reader: reader, granted: s.piecesOf(grants), allowed: sets.New[Piece]()}
	if q.polls = !time.Now().Before(s.pollAt); q.polls {
		s.denied = sets.New[Piece]()
	}
	// A lease is reviewed when RBAC takes it away, but not when a webhook does.
	q.trustsLeases = grants.Complete || !q.polls

	pieces, err := s.find(ctx, q, grants)
	if err != nil {
		return nil, err
	}
	if s.isWatch {
		s.schedule(q, grants.Complete)
	}
	slices.SortFunc(pieces, Piece.Compare)
	return pieces, nil
}

// inOneNamespace is Pieces for a read that names its namespace. If that is in the view, the read is
// authorized as it is outside.
func (s *namespaceShare) inOneNamespace(ctx context.Context, reader Reader) ([]Piece, error) {
	if names, _, err := s.namespaces.read(ctx); len(names) == 0 {
		return nil, err
	}
	return []Piece{s.asked}, reader.Check(ctx, s.asked)
}

// find asks about the widest pieces first, since they spare the reviews of those within.
func (s *namespaceShare) find(ctx context.Context, q *survey, grants access.Grants) ([]Piece, error) {
	if err := q.ask(ctx, s.asked); err != nil {
		return nil, err
	}
	everything, selects := q.allowed.Has(s.asked), s.view.labels != nil
	switch {
	case everything && !selects:
		return []Piece{s.asked}, nil
	case !everything && !grants.Known:
		return nil, errRBACUnknown
	}

	var inView []Piece
	if selects || !grants.Complete || s.ofNamespaces && q.granted.Has(Piece{}) {
		names, _, err := s.namespaces.read(ctx)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			inView = append(inView, s.within(name))
		}
	}
	if everything {
		return inView, nil
	}

	candidates := s.candidates(q.granted, inView, grants.Complete)
	if err := q.ask(ctx, slices.DeleteFunc(slices.Clone(candidates), isOneObject)...); err != nil {
		return nil, err
	}
	candidates = slices.DeleteFunc(candidates, func(p Piece) bool { return !isOneObject(p) || p.IsWithin(q.allowed.Has) })
	err := q.ask(ctx, candidates...)
	return q.allowed.UnsortedList(), err
}

func isOneObject(p Piece) bool { return p.Namespace != "" && p.Name != "" }

// within returns all that the read asks for of one namespace.
func (s *namespaceShare) within(namespace string) Piece {
	if s.ofNamespaces {
		return Piece{Name: namespace}
	}
	return Piece{namespace, s.asked.Name}
}

// piecesOf returns what grants would allow of the resource.
func (s *namespaceShare) piecesOf(grants access.Grants) sets.Set[Piece] {
	pieces := sets.New[Piece]()
	for _, grant := range grants.Named {
		switch p := Piece(grant); {
		case !s.ofNamespaces || p.Namespace == "":
			pieces.Insert(p)
		case p.Name == "" || p.Name == p.Namespace: // a get of a Namespace is a request in that namespace
			pieces.Insert(Piece{Name: p.Namespace})
		}
	}
	return pieces
}

// candidates returns the pieces that are worth a review, once the whole of the read has been denied.
// inView has one piece for each namespace of the view, if those have been read.
func (s *namespaceShare) candidates(granted sets.Set[Piece], inView []Piece, complete bool) []Piece {
	found, namespaces := sets.New[Piece](), sets.New(inView...)
	for _, p := range inView {
		if !complete || p.IsWithin(granted.Has) {
			found.Insert(p)
		}
	}
	for grant := range granted {
		switch p, ok := grant.Intersect(s.asked); {
		case !ok || p == s.asked:
		case s.view.labels == nil || p.IsWithin(namespaces.Has):
			found.Insert(p)
		case p.Namespace == "" && !s.ofNamespaces: // a name in every namespace
			for _, namespace := range inView {
				found.Insert(Piece{namespace.Namespace, p.Name})
			}
		}
	}
	return found.UnsortedList()
}

// schedule has a watch ask again, for the changes that nothing announces.
func (s *namespaceShare) schedule(q *survey, complete bool) {
	views, polled := s.view.views, int64(0)
	if !complete {
		polled = int64(len(s.denied) + len(q.allowed))
	}
	all := views.polled.Add(polled - s.polled)
	if s.polled = polled; q.polls {
		interval := views.ReauthorizeAfter
		if !complete {
			interval = min(max(time.Duration(all)*pollTime, minPollInterval), interval)
		}
		s.pollAt = time.Now().Add(interval)
	}

	next := time.Until(s.pollAt)
	if q.disputed {
		s.retry = min(max(2*s.retry, firstRetry), views.ReauthorizeAfter)
		next = min(next, s.retry)
	} else {
		s.retry = 0
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = time.AfterFunc(next, s.changed.Raise)
}
