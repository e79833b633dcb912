package cache

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A FakeScope stands in for a [Scope] in a reconciler's unit tests. Its client reads another, usually
// controller-runtime's fake one, by a scope's rules: kinds, namespaces, filters, [OnlyWatched] and
// FailUncoveredReads. It runs no informer and no controller, and is safe for concurrent use.
type FakeScope struct {
	backing client.Client
	options ScopeOptions

	mu      sync.Mutex // guards the fields below
	watches map[schema.GroupKind][]fakeWatch
	leaving sets.Set[string]
}

// A fakeWatch selects what its filter does, and what its referrers refer to if it has any.
type fakeWatch struct {
	filter    Filter
	referrers client.ObjectList
	refersTo  ReferenceFunc
}

// NewFakeScope returns a scope over backing. A NamespaceSelector is applied to the Namespaces that
// backing has. Config and Impersonate have no effect.
func NewFakeScope(backing client.Client, options ScopeOptions) (*FakeScope, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	return &FakeScope{backing: backing, options: options, watches: map[schema.GroupKind][]fakeWatch{}, leaving: sets.New[string]()}, nil
}

// Watch declares what a For, Owns or Watches with this filter would.
func (s *FakeScope) Watch(object client.Object, filter Filter) error {
	if filter.err != nil {
		return filter.err
	}
	return s.declare(object, fakeWatch{filter: filter})
}

// References declares what [Builder.References] would. referrers is an empty list of the kind of For.
func (s *FakeScope) References(referrers client.ObjectList, object client.Object, refersTo ReferenceFunc) error {
	return s.declare(object, fakeWatch{Nothing(), referrers, refersTo})
}

// SetLeaving makes IsLeaving true for a namespace, which stays in the scope.
func (s *FakeScope) SetLeaving(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaving.Insert(namespace)
}

// IsLeaving stands in for [Scope.IsLeaving].
func (s *FakeScope) IsLeaving(namespace string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leaving.Has(namespace)
}

// GetClient returns the scope's client. Its writes go straight to the backing client.
func (s *FakeScope) GetClient() client.Client { return fakeClient{s.backing, s} }

func (s *FakeScope) declare(object client.Object, w fakeWatch) error {
	gvk, err := s.backing.GroupVersionKindFor(object)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watches[gvk.GroupKind()] = append(s.watches[gvk.GroupKind()], w)
	return nil
}

func (s *FakeScope) watchesOf(gvk schema.GroupVersionKind) []fakeWatch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches[gvk.GroupKind()]
}

// filterOf returns the union of a kind's watches. It fails if the scope has not declared the kind.
func (s *FakeScope) filterOf(ctx context.Context, gvk schema.GroupVersionKind) (Filter, error) {
	watches, union := s.watchesOf(gvk), Nothing()
	if len(watches) == 0 && !s.reads(gvk) {
		return union, &OutOfScopeError{Scope: s.options.Name, Kind: gvk}
	}
	for _, w := range watches {
		keys, err := s.referredKeys(ctx, w)
		if err != nil {
			return union, err
		}
		union.alternatives = slices.Concat(union.alternatives, w.filter.all(), filterOfKeys(keys).all())
	}
	return union, nil
}

// referredKeys returns the references of those of a watch's referrers that the scope watches.
func (s *FakeScope) referredKeys(ctx context.Context, w fakeWatch) (keys []client.ObjectKey, _ error) {
	if w.referrers == nil {
		return nil, nil
	}
	list := emptyLike(w.referrers)
	gvk, err := s.itemKindOf(list)
	if err != nil {
		return nil, err
	}
	if err := s.backing.List(ctx, list); err != nil {
		return nil, err
	}
	watched := Nothing()
	for _, other := range s.watchesOf(gvk) {
		watched.alternatives = append(watched.alternatives, other.filter.all()...)
	}
	referrers, err := s.itemsInScope(ctx, list)
	for _, item := range referrers {
		referrer := item.(client.Object)
		matched, err := watched.Matches(referrer)
		if err != nil {
			return nil, err
		}
		if matched {
			keys = append(keys, w.refersTo.keys(referrer)...)
		}
	}
	return keys, err
}

func (s *FakeScope) itemKindOf(list client.ObjectList) (schema.GroupVersionKind, error) {
	gvk, err := s.backing.GroupVersionKindFor(list)
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	return gvk, err
}

// reads reports whether a kind is among the scope's Reads.
func (s *FakeScope) reads(gvk schema.GroupVersionKind) bool {
	return slices.ContainsFunc(s.options.Reads, func(object client.Object) bool {
		declared, err := s.backing.GroupVersionKindFor(object)
		return err == nil && declared.GroupKind() == gvk.GroupKind()
	})
}

// currentNamespaces returns the scope's namespaces, including those that are leaving.
func (s *FakeScope) currentNamespaces(ctx context.Context) (namespaces, error) {
	if s.options.Namespaces == nil && s.options.NamespaceSelector == nil {
		return nil, nil
	}
	names := sets.New(s.options.Namespaces...)
	if s.options.NamespaceSelector != nil {
		var list corev1.NamespaceList
		if err := s.backing.List(ctx, &list, client.MatchingLabelsSelector{Selector: s.options.NamespaceSelector}); err != nil {
			return nil, err
		}
		for i := range list.Items {
			names.Insert(list.Items[i].Name)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return namespaces(names.Union(s.leaving)), nil
}

// itemsInScope returns the items of a list that are cluster-scoped or in the scope's namespaces.
func (s *FakeScope) itemsInScope(ctx context.Context, list client.ObjectList) ([]runtime.Object, error) {
	within, err := s.currentNamespaces(ctx)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	return slices.DeleteFunc(items, func(item runtime.Object) bool {
		namespace := item.(client.Object).GetNamespace()
		return namespace != "" && !within.has(namespace)
	}), err
}
