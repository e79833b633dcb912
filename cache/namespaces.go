package cache

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// namespaces is the set of namespaces that a scopedCache may watch and read. nil stands for all.
// Readers share a set, so it is replaced and never changed.
type namespaces sets.Set[string]

func (n namespaces) has(namespace string) bool { return n == nil || sets.Set[string](n).Has(namespace) }

func parseNamespaces(names []string) (sets.Set[string], error) {
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%q is not the name of a namespace", name)
		}
	}
	return sets.New(names...), nil
}

// AddNamespaces widens a scope that was given Namespaces. Its watches keep their handlers and
// indexes, and a read of a new namespace waits until that has been listed.
func (s *Scope) AddNamespaces(names ...string) error {
	return s.changeNamespaces(names, sets.Set[string].Union)
}

// RemoveNamespaces narrows a scope that was given Namespaces. Its handlers get a delete for each
// object in the namespaces that are removed. With an OffboardingTimeout that comes after the
// controllers have cleaned up, which RemoveNamespaces does not wait for.
func (s *Scope) RemoveNamespaces(names ...string) error {
	return s.changeNamespaces(names, sets.Set[string].Difference)
}

func (s *Scope) changeNamespaces(names []string, combine func(present, given sets.Set[string]) sets.Set[string]) error {
	given, err := parseNamespaces(names)
	if err != nil {
		return err
	}
	sc := s.cache
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if sc.namespaces == nil || sc.namespaceSelection != nil {
		return fmt.Errorf("scope %q has no list of namespaces to change: give it Namespaces, even an empty list", sc.name)
	}
	staying := sets.Set[string](sc.namespaces).Difference(sets.KeySet(sc.leaving))
	sc.moveToNamespaces(namespaces(combine(staying, given)))
	return nil
}

// setNamespaces replaces the cache's namespaces and updates its watches. The caller holds core.mu.
func (sc *scopedCache) setNamespaces(next namespaces) {
	if wakeup.Happened(sc.namespacesKnown) && maps.Equal(sc.namespaces, next) {
		return
	}
	sc.namespaces = next
	if !wakeup.Happened(sc.namespacesKnown) {
		close(sc.namespacesKnown)
	}
	for kind := range sc.serverReadKinds {
		sc.dropReaders(kind)
	}
	for _, w := range sc.ownWatches() {
		w.changed()
	}
}

// followNamespaces watches Namespaces, and keeps the cache's set equal to those that match a label
// selector.
func (sc *scopedCache) followNamespaces(selected labels.Selector) (err error) {
	gvk := corev1.SchemeGroupVersion.WithKind("Namespace")
	terms := sc.limits.of(gvk).intersect(selector.NewFilter("", selected, nil), false, nil)
	sc.namespaces = namespaces{}
	sc.namespaceSelection, err = sc.selectObjects(objectType{gvk, informers.Metadata}, &informers.Terms{ClusterScoped: terms})
	if err != nil {
		return err
	}
	return sc.namespaceSelection.Follow(func(ctx context.Context) {
		items, err := sc.namespaceSelection.List(ctx, informers.Query{Stale: true})
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Keeping a scope's namespaces", "scope", sc.name, "err", err)
			return
		}
		next := namespaces{}
		for _, item := range items {
			next[item.Object.GetName()] = sets.Empty{}
		}
		sc.mu.Lock()
		defer sc.mu.Unlock()
		sc.moveToNamespaces(next)
	})
}

// awaitNamespaces returns once the cache knows its namespaces. It fails at once if the watch of
// Namespaces is forbidden.
func (sc *scopedCache) awaitNamespaces(ctx context.Context) error {
	if wakeup.Happened(sc.namespacesKnown) {
		return nil
	}
	err := sc.namespaceSelection.WaitForSync(ctx)
	if err == nil && !await(ctx, sc.namespacesKnown) {
		err = ctx.Err()
	}
	return syncError(ctx, "Namespace", err)
}
