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

// namespaces are those of a view. nil stands for all. A set never changes once it is in a view.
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

// RemoveNamespaces narrows a scope that was given Namespaces. Its handlers hear of the objects
// there as deleted.
func (s *Scope) RemoveNamespaces(names ...string) error {
	return s.changeNamespaces(names, sets.Set[string].Difference)
}

func (s *Scope) changeNamespaces(names []string, combine func(present, given sets.Set[string]) sets.Set[string]) error {
	given, err := parseNamespaces(names)
	if err != nil {
		return err
	}
	v := s.view
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.namespaces == nil || v.follower != nil {
		return fmt.Errorf("scope %q has no list of namespaces to change: give it Namespaces, even an empty list", v.name)
	}
	v.place(namespaces(combine(sets.Set[string](v.namespaces), given)))
	return nil
}

// place sets the view's namespaces.
func (v *view) place(next namespaces) {
	if wakeup.Happened(v.placed) && maps.Equal(v.namespaces, next) {
		return
	}
	v.namespaces = next
	if !wakeup.Happened(v.placed) {
		close(v.placed)
	}
	for kind := range v.unwatched {
		v.dropReaders(kind)
	}
	for _, w := range v.ownWatches() {
		w.changed()
	}
}

// follow has the view's namespaces be those that have some labels.
func (v *view) follow(selected labels.Selector) (err error) {
	gvk := corev1.SchemeGroupVersion.WithKind("Namespace")
	terms := v.limits.of(gvk).cut(selector.NewFilter("", selected, nil), false, nil)
	v.namespaces = namespaces{}
	v.follower, err = v.pool.Select(informers.Want{User: v.name, Kind: gvk, Form: informers.Metadata, Terms: &informers.Terms{ClusterScoped: terms}})
	if err != nil {
		return err
	}
	return v.follower.Follow(func(ctx context.Context) {
		items, err := v.follower.List(ctx, informers.Query{Stale: true})
		if err != nil {
			klog.FromContext(ctx).V(2).Info("Keeping a scope's namespaces", "scope", v.name, "err", err)
			return
		}
		next := namespaces{}
		for _, item := range items {
			next[item.Object.GetName()] = sets.Empty{}
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		v.place(next)
	})
}

// awaitNamespaces returns once the view knows its namespaces, or may not learn them.
func (v *view) awaitNamespaces(ctx context.Context) error {
	if wakeup.Happened(v.placed) {
		return nil
	}
	err := v.follower.WaitForSync(ctx)
	if err == nil && !await(ctx, v.placed) {
		err = ctx.Err()
	}
	return syncError(ctx, "Namespace", err)
}
