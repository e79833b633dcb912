package cache

import (
	"context"
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// IsLeaving reports whether a namespace is about to leave a scope that has an OffboardingTimeout. A
// reconciler should then clean up and remove its finalizer, as for an object that is being deleted.
// It stays true once the namespace has gone, so that a reconcile which is still running does not put
// the finalizer back.
//
// When a namespace starts to leave, each controller made by [ControllerManagedBy] reconciles its
// objects there. The namespace goes once each of those has ended with no retry or requeue due, or
// at the timeout. If it is wanted again before that, it stays, and they are reconciled again.
func (s *Scope) IsLeaving(namespace string) bool {
	sc := s.cache
	sc.mu.RLock()
	defer sc.mu.RUnlock()
	gone := namespace != "" && !sc.closed && wakeup.Happened(sc.namespacesKnown) && !sc.namespaces.has(namespace)
	return gone || sc.leaving[namespace] != nil
}

// A departure is the wait for the controllers to clean up in one namespace. core.mu guards it.
type departure struct {
	pending sets.Set[cleanup]
	timeout *time.Timer
}

// A cleanup is a reconcile that a departure waits for.
type cleanup struct {
	controller *builtController
	key        client.ObjectKey
}

func (sc *scopedCache) departureOf(namespace string) *departure {
	sc.mu.RLock()
	defer sc.mu.RUnlock()
	return sc.leaving[namespace]
}

// moveToNamespaces is setNamespaces, but keeps the namespaces in which controllers have to clean up.
// It takes wanted over. The caller holds core.mu.
func (sc *scopedCache) moveToNamespaces(wanted namespaces) {
	for namespace := range sc.namespaces {
		switch leaving := sc.leaving[namespace] != nil; {
		case leaving && wanted.has(namespace):
			sc.endDeparture(namespace)
			for _, c := range sc.controllers {
				c.reconcileAll(namespace)
			}
		case leaving || !wanted.has(namespace) && sc.beginDeparture(namespace):
			wanted[namespace] = sets.Empty{}
		}
	}
	sc.setNamespaces(wanted)
}

// beginDeparture reports whether there is anything to wait for in a namespace, and starts the wait.
func (sc *scopedCache) beginDeparture(namespace string) bool {
	d := &departure{pending: sets.New[cleanup]()}
	for _, c := range sc.controllers {
		for _, key := range c.reconcileAll(namespace) {
			d.pending.Insert(cleanup{c, key})
		}
	}
	if len(d.pending) == 0 {
		return false
	}
	sc.leaving[namespace] = d
	d.timeout = time.AfterFunc(sc.offboardingTimeout, func() {
		sc.mu.Lock()
		expired, unfinished := sc.leaving[namespace] == d, len(d.pending)
		if expired {
			sc.dropNamespace(namespace)
		}
		sc.mu.Unlock()
		if expired {
			klog.Background().Info("A namespace left its scope before the clean-up ended", "scope", sc.name, "namespace", namespace, "objects", unfinished)
		}
	})
	return true
}

func (sc *scopedCache) endDeparture(namespace string) {
	sc.leaving[namespace].timeout.Stop()
	delete(sc.leaving, namespace)
}

func (sc *scopedCache) dropNamespace(namespace string) {
	sc.endDeparture(namespace)
	rest := maps.Clone(sc.namespaces)
	delete(rest, namespace)
	sc.setNamespaces(rest)
}

// reportingCleanups returns a reconciler that calls r, and tells departures of its results. Only a
// call that began during a departure counts: an earlier one may have added a finalizer.
func (sc *scopedCache) reportingCleanups(c *builtController, r reconcile.Reconciler) reconcile.Reconciler {
	return reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
		d := sc.departureOf(request.Namespace)
		result, err := r.Reconcile(ctx, request)
		if d != nil && (err == nil && result.IsZero() || errors.Is(err, reconcile.TerminalError(nil))) {
			sc.mu.Lock()
			defer sc.mu.Unlock()
			if d.pending.Delete(cleanup{c, request.NamespacedName}); len(d.pending) == 0 && sc.leaving[request.Namespace] == d {
				sc.dropNamespace(request.Namespace)
			}
		}
		return result, err
	})
}
