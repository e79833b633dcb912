package feed

import (
	"context"
	"time"

	"k8s.io/apiserver/pkg/storage"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A read is fresh if the mirror is complete up to the revision that the cluster was at
// when the read arrived. The proof has two steps. A barrier learns that revision. Then,
// since a quiet resource has no event to show that the mirror has reached it, a probe asks
// for a bookmark on a second watch.

const (
	// inFlightWait is how long a read waits for an event that may be on its way. One
	// that follows a write to the same resource usually needs no more.
	inFlightWait = 10 * time.Millisecond
	// FutureTimeout is how long kube-apiserver waits for a revision that does not exist yet.
	FutureTimeout = 3 * time.Second
)

// WaitFresh is as in Source. A read that would be nearly alone in waiting for a probe
// takes its Bypass instead.
func (f *Feed) WaitFresh(ctx context.Context, want Freshness) (err error) {
	target := want.RV
	switch want.Match {
	case Any:
		return nil
	case Current:
		target, err = f.revisionAt(ctx, want.Arrived)
	case NotOlderThan, Exact:
		err = f.waitForCluster(ctx, target)
	}
	if err != nil || f.reaches(ctx, target, inFlightWait) || want.Bypass != nil && f.probes.bypass(want.Bypass) {
		return err
	}
	return f.waitForProbe(ctx, target)
}

// Resume is as in Source. It needs no proof, since a subscription may start ahead of the mirror.
func (f *Feed) Resume(ctx context.Context, s *selector.Selector, after Freshness, wake func()) (_ Subscription, err error) {
	rv := after.RV
	switch after.Match {
	case Current:
		if rv, err = f.revisionAt(ctx, after.Arrived); err != nil {
			return Subscription{}, err
		}
	case Any:
		rv = f.Mirror.RV()
	}
	return f.SubscribeAfter(s, rv, wake)
}

// waitForCluster returns once the cluster has reached rv. If it does not get there
// in a few seconds, the error is kube-apiserver's 504.
func (f *Feed) waitForCluster(ctx context.Context, rv uint64) error {
	for deadline := time.Now().Add(FutureTimeout); f.Mirror.RV() < rv; {
		current, err := f.revisionAt(ctx, time.Now())
		if err != nil || current >= rv {
			return err
		}
		if time.Now().After(deadline) {
			return storage.NewTooLargeResourceVersionError(rv, current, 1)
		}
		f.reaches(ctx, rv, retryInterval)
	}
	return nil
}

// reaches reports whether the mirror is complete up to rv, or gets there within d.
func (f *Feed) reaches(ctx context.Context, rv uint64, d time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return f.Mirror.WaitFor(ctx, rv) == nil
}
