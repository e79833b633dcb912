package reads

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// These methods keep the pieces of a mergedWatch in step with its share. Those that take no
// context require mergedWatch.mu.

const (
	// updateInterval lets a burst of changes to RBAC or to namespaces be dealt with together.
	updateInterval = 50 * time.Millisecond
	// updateRetryInterval spaces the attempts while the upstream fails them.
	updateRetryInterval = time.Second
	// updatePatience is how long they may fail before the watch does, since it lacks a change meanwhile.
	updatePatience = 15 * time.Second
	// pieceTimeoutMargin keeps the watch of a piece from ending before the merge does.
	pieceTimeoutMargin = time.Minute

	// What the watch of a piece counts for in the memory budget, in bytes.
	mirroredPieceMemory, forwardedPieceMemory = 2 << 10, 32 << 10
)

// keep follows the share until ctx ends, and then closes it.
func (s *mergedWatch) keep(ctx context.Context) {
	defer s.share.Close()
	var retry <-chan time.Time
	for failingSince := (time.Time{}); ; {
		select {
		case <-ctx.Done():
			return
		case <-s.share.Changed():
		case <-s.refused:
		case <-retry:
		}
		settled, err := s.update(ctx, false)
		if apierrors.IsUnauthorized(err) { // as in Watch.Next, the credential has most likely expired
			err = io.EOF
		}
		if err == nil || s.delegator.Upstream.Away() != nil { // nothing changes while it is away
			failingSince = time.Time{}
		} else if failingSince.IsZero() {
			failingSince = time.Now()
		}
		mayPass := access.IsUndecided(err) || errors.Is(err, mirror.ErrClosed)
		if err != nil && (!mayPass || !failingSince.IsZero() && time.Since(failingSince) > updatePatience) {
			s.mu.Lock()
			s.err = cmp.Or(s.err, err)
			s.mu.Unlock()
			s.Wake()
			return
		}
		if retry = nil; !settled {
			retry = time.After(updateRetryInterval)
		}
		select {
		case <-ctx.Done():
		case <-time.After(updateInterval):
		}
	}
}

// Holds is as in view.Reader.
func (s *mergedWatch) Holds(p view.Piece) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return p.IsWithin(func(around view.Piece) bool { return s.pieces[around] != nil && s.pieces[around].watch != nil })
}

// update closes the pieces that have left the share, and opens those that have come. It reports
// whether all of those could be opened.
func (s *mergedWatch) update(ctx context.Context, starting bool) (settled bool, _ error) {
	wanted, err := s.share.Pieces(ctx, s)
	for settled = true; err == nil; settled = false {
		var unopened, refused []*pieceWatch
		s.mu.Lock()
		unopened, err = s.rearrange(wanted)
		s.mu.Unlock()
		s.Wake()
		if err == nil {
			refused, err = s.openAll(ctx, unopened, starting)
		}
		if err == nil && len(refused) == 0 {
			return settled, nil
		}
		for _, p := range refused {
			around := p.Around()
			wanted = slices.DeleteFunc(wanted, func(w view.Piece) bool { return slices.Contains(around[:], w) })
		}
	}
	return false, err
}

// rearrange makes the pieces hold exactly what some others do, and returns those that are to be opened.
//
// The client must not be told that an object is gone because another grant now shows it. So a piece
// stays for as long as it is allowed, even within a wider one that came later. And what is still
// allowed of a piece that leaves goes on from the same position, with the same rank.
func (s *mergedWatch) rearrange(wanted []view.Piece) (unopened []*pieceWatch, _ error) {
	if errors.Is(s.err, context.Canceled) {
		return nil, s.err
	}
	allowed := layoutInOrder(wanted)
	var leaving []*pieceWatch
	for _, p := range s.pieces {
		if p.refused || !p.IsWithin(allowed.has) {
			leaving = append(leaving, p)
		}
	}
	slices.SortFunc(leaving, func(a, b *pieceWatch) int { return a.Compare(b.Piece) })
	for _, p := range leaving {
		s.removePiece(p)
	}
	for _, p := range leaving {
		if err := s.depart(p, wanted, allowed); err != nil {
			return nil, err
		}
	}

	changed := len(leaving) > 0
	for _, w := range wanted {
		if !w.IsWithin(func(around view.Piece) bool { return s.pieces[around] != nil }) {
			s.pieces[w] = &pieceWatch{piecePosition: piecePosition{Piece: w, rank: s.nextRank}}
			s.nextRank, changed = s.nextRank+1, true
		}
	}
	if changed {
		s.updateLayout()
		s.newest = max(s.newest, s.rv)
	}
	for _, p := range s.pieces {
		if p.watch == nil {
			unopened = append(unopened, p)
		}
		if changed {
			s.settle(p)
			s.newest = max(s.newest, p.rv)
		}
	}
	slices.SortFunc(unopened, func(a, b *pieceWatch) int { return a.Compare(b.Piece) })
	return unopened, nil
}

// depart takes a piece that has been removed. It tells the client of the objects that leave the
// view with it, and adds the pieces that take over the others.
func (s *mergedWatch) depart(p *pieceWatch, wanted []view.Piece, allowed layout) error {
	if p.awaited || len(s.afterState) > 0 { // a change that is held back would follow its object's deletion
		return errCutShort
	}
	var held []*wire.Object
	if p.rv != 0 || p.begun {
		var known bool
		if held, known = p.objects(); !known {
			return errPositionUnknown
		}
	}
	for _, o := range held {
		if !pieceOf(o).IsWithin(allowed.has) && s.layout.owns(p.Piece, pieceOf(o)) {
			s.departed = append(s.departed, o)
		}
	}
	s.newest = max(s.newest, p.rv)

	for _, w := range wanted {
		common, ok := p.Intersect(w)
		if !ok || !s.layout.owns(p.Piece, common) {
			continue
		} else if p.rv == 0 && p.begun {
			return errPositionUnknown
		} else if other := s.pieces[common]; other != nil {
			s.removePiece(other) // the client has had none of its events, since p outranked it
		}
		heir := &pieceWatch{piecePosition: p.piecePosition}
		if heir.Piece = common; p.tombstones != nil {
			heir.tombstones = maps.Clone(p.tombstones)
			maps.DeleteFunc(heir.tombstones, func(_ string, o *wire.Object) bool {
				_, within := common.Intersect(pieceOf(o))
				return !within
			})
		}
		s.pieces[common] = heir
	}
	return nil
}

func (s *mergedWatch) updateLayout() {
	ranks := make(map[view.Piece]int, len(s.pieces))
	for _, p := range s.pieces {
		ranks[p.Piece] = p.rank
	}
	s.layout = newLayout(ranks)
}

// settle brings the position of a piece that a mirror serves up to date.
func (s *mergedWatch) settle(p *pieceWatch) {
	if p.watch == nil {
		return
	}
	if m, isMirrored := p.watch.events.(*mirrored); isMirrored {
		mark := m.subscription.Mark()
		if p.rv != 0 {
			p.rv = max(p.rv, mark.RV)
		}
		if p.tombstones == nil {
			p.mark = mark
		}
	}
}

func (s *mergedWatch) closePiece(p *pieceWatch) {
	if s.settle(p); p.watch != nil {
		p.watch.Stop()
	}
	s.Memory.Give(p.memory)
	p.watch, p.memory = nil, 0
}

func (s *mergedWatch) removePiece(p *pieceWatch) {
	s.closePiece(p)
	delete(s.pieces, p.Piece)
}

// recount counts the memory of an open piece. If there is none for its tombstones it forgets them,
// and the client will have to list again should the piece leave.
func (s *mergedWatch) recount(p *pieceWatch) error {
	size := int64(forwardedPieceMemory)
	if _, isMirrored := p.watch.events.(*mirrored); isMirrored {
		size = mirroredPieceMemory
	}
	if withTombstones := size + int64(len(p.tombstones)*tombstoneMemory); s.resize(p, withTombstones) == nil {
		return nil
	}
	p.tombstones = nil
	return s.resize(p, size)
}

func (s *mergedWatch) resize(p *pieceWatch, size int64) error {
	if size < p.memory {
		s.Memory.Give(p.memory - size)
	} else if size > p.memory {
		if err := s.Memory.Take(size - p.memory); err != nil {
			return err
		}
	}
	p.memory = size
	return nil
}

// openAll opens the watches of some pieces, and returns those that the cluster has refused.
func (s *mergedWatch) openAll(ctx context.Context, pieces []*pieceWatch, starting bool) (refused []*pieceWatch, _ error) {
	want := feed.Freshness{Match: feed.Current, Arrived: time.Now(), OpensWatch: true}
	var stateless []view.Piece
	for _, p := range pieces {
		if p.rv == 0 {
			stateless = append(stateless, p.Piece)
		}
	}
	s.prepare(ctx, stateless, want)

	var failed atomic.Bool
	var opening errgroup.Group
	opening.SetLimit(piecesAtOnce)
	for i := 0; i < len(pieces) && !failed.Load(); i++ {
		opening.Go(func() error {
			err := s.open(ctx, pieces[i], want.Arrived, starting)
			s.mu.Lock()
			defer s.mu.Unlock()
			if apierrors.IsForbidden(err) {
				pieces[i].refused, refused = true, append(refused, pieces[i])
				return nil
			} else if err != nil {
				failed.Store(true)
			}
			return err
		})
	}
	err := opening.Wait()
	return refused, err
}

func (s *mergedWatch) open(ctx context.Context, p *pieceWatch, arrived time.Time, starting bool) error {
	params := url.Values{
		"allowWatchBookmarks": {"true"}, // one of which ends the initial state
		"timeoutSeconds":      {strconv.Itoa(int((time.Until(s.deadline) + pieceTimeoutMargin).Seconds()))},
	}
	if p.rv != 0 {
		params.Set("resourceVersion", strconv.FormatUint(p.rv, 10))
	} else if starting && s.streamingList { // so that an upstream which has no such bookmark says so
		params.Set("sendInitialEvents", "true")
		params.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchNotOlderThan))
	}
	r, err := s.requestFor(ctx, p.Piece, params)
	if err != nil {
		return err
	}
	r.Arrived, r.Wake = arrived, func() { s.wake(p) }
	answer := s.serve(r)
	if err := failureOf(answer); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	p.watch = answer.Watch
	if _, isMirrored := p.watch.events.(*mirrored); !isMirrored && p.rv == 0 {
		p.tombstones = map[string]*wire.Object{}
	}
	if err = ctx.Err(); err == nil && p.watch.Framing != s.format.Encoding {
		err = errNotAcceptable
	} else if err == nil {
		err = s.recount(p)
	}
	if err != nil {
		s.closePiece(p)
		return err
	}
	if s.warnings == nil {
		s.warnings = answer.Warnings
	}
	s.wake(p)
	return nil
}
