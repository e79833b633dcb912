package feed

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A read is fresh if what it selects is as it was in the cluster when the read arrived, or later.
// There are three proofs of that, and a read takes the cheapest:
//
//   - The mirror has reached the revision that a barrier gives for the cluster. It does so by
//     itself only if the last write was to this resource.
//   - A comparison finds the mirror equal to a consistent list, in a scope that covers the read.
//     Its cost grows with the scope, so comparisons have a budget.
//   - A probe brings the mirror up to the barrier, at a cost that grows with nothing. But it waits
//     for the upstream's bookmark timer, for up to about 2 s.

const (
	// inFlightWait is how long a read waits for an event that may be on its way. One
	// that follows a write to the same resource usually needs no more.
	inFlightWait = 10 * time.Millisecond
	// FutureTimeout is how long kube-apiserver waits for a revision that does not exist yet.
	FutureTimeout = 3 * time.Second
)

// Prove waits and fails as Source.WaitFresh does, and returns which of the mirror's states are fresh.
func (f *Feed) Prove(ctx context.Context, want Freshness) (Proof, error) {
	if f.isFresh(want) {
		return Proof{}, nil
	}
	c, err := f.comparisonFor(ctx, want)
	if c == nil {
		return Proof{}, err
	}
	if _, err := upstream.Await(ctx, c.matched, f.stuckFor); err != nil {
		return Proof{}, err
	}
	if c.err != nil || f.Mirror.RV() >= c.rv {
		return Proof{}, c.err
	}
	return Proof{At: c.at, RV: c.rv, scope: c.scope}, nil
}

// comparisonFor returns a comparison that covers a read. It returns nil if the read has been
// proven in another way, or is being answered elsewhere.
func (f *Feed) comparisonFor(ctx context.Context, want Freshness) (*comparison, error) {
	s := f.scopeOf(want.Selector)
	if c := f.recentFor(want, s); c != nil {
		return c, nil
	}
	if want.Match == Exact || want.ForBookmark {
		return nil, f.waitUntilComplete(ctx, want)
	}
	if want.OneOfMany { // the others are to find its comparison among the recent ones
		s = scope{}
	}
	c, err := f.ask(ctx, s, want, false)
	if err != nil {
		return nil, err
	}
	target := cmp.Or(want.RV, c.rv)
	switch {
	case f.Mirror.RV() >= target:
		return nil, nil
	case c.scope.covers(s):
		return c, nil
	}

	// The budget has left only a barrier.
	if err := f.waitForMirror(ctx, target, want); !errors.Is(err, ErrUnproven) {
		return nil, err
	}
	if want.Bypass != nil && want.Bypass(target, func() {}) {
		return nil, nil
	}
	return f.ask(ctx, s, want, true)
}

// recentFor returns a comparison that has already been made and covers a read, or nil.
func (f *Feed) recentFor(want Freshness, s scope) *comparison {
	// Any comparison since the read arrived is a barrier for it, so an older one will do that has the same revision.
	if barrier := f.recent.find(func(c *comparison) bool { return want.Match == Current && c.isOf(want) }); barrier != nil {
		want = Freshness{Match: NotOlderThan, RV: barrier.rv}
	}
	return f.recent.find(func(c *comparison) bool { return c.isOf(want) && c.scope.covers(s) })
}

// Prepare has one round make the proofs of several reads, which differ from want only in their
// selectors and will call Prove in turn. It waits, fails and calls want.Bypass as that does.
func (f *Feed) Prepare(ctx context.Context, want Freshness, selectors []*selector.Selector) error {
	if f.isFresh(want) {
		return nil
	}
	var scopes []scope
	for _, s := range selectors {
		if in := f.scopeOf(s); f.recentFor(want, in) == nil {
			scopes = append(scopes, in)
		}
	}
	if len(scopes) == 0 {
		return nil
	}
	for _, d := range f.join(want, false, scopes...) {
		if _, err := upstream.Await(ctx, d.answered, f.rounds.progress.StalledFor); err != nil {
			return err
		} else if d.err != nil {
			return d.err
		}
		if !d.answer.scope.covers(d.scope) && f.Mirror.RV() < d.answer.rv {
			return f.waitForMirror(ctx, d.answer.rv, want)
		}
	}
	return nil
}

// isFresh reports whether the mirror is known to be complete up to the state that a read asks for.
func (f *Feed) isFresh(want Freshness) bool {
	switch want.Match {
	case Any:
		return true
	case Current:
		return !want.Arrived.After(f.started) || f.recent.showFresh(want.Arrived, f.Mirror.RV())
	default:
		return f.Mirror.RV() >= want.RV
	}
}

// isOf reports whether c is of a state that a read asks for.
func (c *comparison) isOf(want Freshness) bool {
	switch want.Match {
	case Current:
		return c.sent.After(want.Arrived) && !want.ForBookmark
	case Exact:
		return c.rv == want.RV
	default:
		return c.rv >= want.RV
	}
}

// ask returns the answer of a round, as in demand. If the read names a revision which the
// cluster does not reach in a few seconds, the error is kube-apiserver's 504.
func (f *Feed) ask(ctx context.Context, s scope, want Freshness, essential bool) (*comparison, error) {
	for deadline := time.Now().Add(FutureTimeout); ; f.reaches(ctx, want.RV, retryInterval) {
		d := f.join(want, essential, s)[0]
		if _, err := upstream.Await(ctx, d.answered, f.rounds.progress.StalledFor); err != nil {
			return nil, err
		} else if d.err != nil || d.answer.rv >= want.RV {
			return d.answer, d.err
		} else if time.Now().After(deadline) {
			return nil, storage.NewTooLargeResourceVersionError(want.RV, d.answer.rv, 1)
		}
	}
}

// revisionFor returns the revision up to which a mirror must be complete for a read, once the
// cluster has reached that.
func (f *Feed) revisionFor(ctx context.Context, want Freshness) (uint64, error) {
	if f.isFresh(want) {
		return f.Mirror.RV(), nil
	}
	c := f.recent.find(func(c *comparison) bool { return want.Match == Current && c.sent.After(want.Arrived) })
	if c == nil {
		var err error
		if c, err = f.ask(ctx, f.barrierScope(), want, false); err != nil {
			return 0, err
		}
	}
	return cmp.Or(want.RV, c.rv), nil
}

// waitUntilComplete proves a read without a comparison.
func (f *Feed) waitUntilComplete(ctx context.Context, want Freshness) error {
	target, err := f.revisionFor(ctx, want)
	if err != nil || f.reaches(ctx, target, inFlightWait) {
		return err
	}
	return f.waitForMirror(ctx, target, want)
}

// waitForMirror waits for a probe to bring the mirror up to a revision that the cluster has reached.
// A read that would be nearly alone in that takes its Bypass instead.
func (f *Feed) waitForMirror(ctx context.Context, target uint64, want Freshness) error {
	if want.Bypass != nil && f.probes.bypass(func(done func()) bool { return want.Bypass(target, done) }) {
		return nil
	}
	return f.waitForProbe(ctx, target)
}

// reaches reports whether the mirror is complete up to rv, or gets there within d.
func (f *Feed) reaches(ctx context.Context, rv uint64, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return f.Mirror.WaitFor(ctx, rv) == nil
}
