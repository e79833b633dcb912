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

// A removalCheck names a pending removal that needs an answer from the server: did another term
// match the object when it left the first?
type removalCheck struct {
	selection *Selection
	key       types.NamespacedName
}

// settleRemovalsLoop settles the kind's pending removals as its informers advance, until ctx ends.
// An informer with no events does not advance until its next bookmark, which may be a minute away,
// so the loop asks the server instead of waiting for it.
func (k *kind) settleRemovalsLoop(ctx context.Context) {
	for failingSince := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-k.checkRemovals:
		}
		began := time.Now()
		checks := k.settleRemovals()
		// Pause for ten times as long as that took, so that events get most of the lock's time
		// however many removals are pending.
		pause := 10 * time.Since(began)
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

// settleRemovals settles the pending removals that can be decided now, and returns those that need
// the server.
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

// askServer asks about one term after another, until the removal needs no more answers. It releases
// the kind's lock during each request.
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

// matchAt asks the server whether a filter matched any object at a revision. It lists, because a
// get would need another RBAC verb and would not apply the filter. It asks for that exact revision,
// because the object may have moved again since. If the server cannot serve that revision, the
// present state has to do.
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
		// The grant has been withdrawn, but the term's watch is still open. Wait for that watch to
		// bring an event or to fail.
		return matched, nil
	case err != nil:
		return matchUnknown, err
	case meta.LenList(list) > 0:
		return matched, nil
	default:
		return notMatched, nil
	}
}

// narrowTo narrows a filter to the object with this key.
func narrowTo(filter selector.Filter, key types.NamespacedName) selector.Filter {
	return filter.And(selector.NewFilter(key.Namespace, nil, nil)).With(selector.NameField, key.Name)
}
