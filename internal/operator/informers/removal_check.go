package informers

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A question asks whether a term selected an object when it left another.
type removalCheck struct {
	selection *Selection
	key       types.NamespacedName
}

// confirmDepartures settles departures as informers progress. It asks the server about
// those that a quiet informer leaves open, since its next bookmark may be a minute away.
func (k *kind) settleRemovalsLoop(ctx context.Context) {
	for failingSince := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-k.checkRemovals:
		}
		began := time.Now()
		checks := k.settleRemovals()
		pause := 10 * time.Since(began) // however many are open, events get most of the lock
		var err error
		for _, check := range checks {
			if err = check.askServer(ctx); err != nil {
				klog.FromContext(ctx).V(2).Info("Cannot tell whether an object was deleted", "kind", k.gvk, "object", check.key, "err", err)
				pause = retryDelay(failingSince)
				k.checkRemovals.Raise()
				break
			}
		}
		if err == nil {
			failingSince = time.Now()
		}
		sleep(ctx, pause)
	}
}

// settleAll returns the questions that are left.
func (k *kind) settleRemovals() (checks []removalCheck) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for s := range k.selections {
		for key := range s.pendingRemovals {
			if s.settleRemoval(key) != nil {
				checks = append(checks, removalCheck{s, key})
			}
		}
	}
	return checks
}

// put asks about one binding after another, until the departure needs no more answers.
func (check removalCheck) askServer(ctx context.Context) error {
	s, k := check.selection, check.selection.kind
	k.mu.Lock()
	defer k.mu.Unlock()
	for sub := s.settleRemoval(check.key); sub != nil; sub = s.settleRemoval(check.key) {
		removal, at := s.pendingRemovals[check.key], sub.source.metadataAt
		k.mu.Unlock()
		match, err := matchAt(ctx, at, narrowTo(sub.term.Filter, check.key), removal.revision)
		k.mu.Lock()
		if err != nil {
			return err
		}
		removal.matches[sub] = match
	}
	return nil
}

// ask lists rather than gets: that needs no further grant, and has the server apply the
// filter. Any later revision than the departure's could catch the object moving back.
func matchAt(ctx context.Context, at endpoint, filter selector.Filter, when revision) (termMatch, error) {
	list, err := at.list(ctx, filter, metav1.ListOptions{
		ResourceVersion:      when.String(),
		ResourceVersionMatch: metav1.ResourceVersionMatchExact,
	})
	if apierrors.IsResourceExpired(err) || apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) {
		list, err = at.list(ctx, filter, metav1.ListOptions{})
	}
	switch {
	case apierrors.IsForbidden(err):
		return matched, nil // its watch outlives the grant, and will say or fail
	case err != nil:
		return matchUnknown, err
	case meta.LenList(list) > 0:
		return matched, nil
	default:
		return notMatched, nil
	}
}

// only narrows a filter to one object.
func narrowTo(filter selector.Filter, key types.NamespacedName) selector.Filter {
	return filter.And(selector.NewFilter(key.Namespace, nil, nil)).With(selector.NameField, key.Name)
}
