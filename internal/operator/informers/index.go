package informers

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
)

// An IndexedValue selects the members that an index has under a value.
type IndexedValue struct{ Index, Value string }

// An index maps values to the members that have them. It belongs to a selection and not to an
// informer, so that two users of one informer can use the same index name.
type index struct {
	extract cache.IndexFunc
	members map[string]map[types.NamespacedName]*member
}

// AddIndexers indexes the members, now and as they change. If one of the names is taken, it fails
// and adds none.
func (s *Selection) AddIndexers(indexers cache.Indexers) error {
	s.kind.mu.Lock()
	defer s.kind.mu.Unlock()
	for name := range indexers {
		if s.indexes[name] != nil {
			return fmt.Errorf("indexer conflict: %s", name)
		}
	}
	for name, extract := range indexers {
		added := &index{extract, map[string]map[types.NamespacedName]*member{}}
		for key, m := range s.members.in("") {
			added.replace(key, nil, m)
		}
		s.indexes[name] = added
	}
	return nil
}

// Keys returns the keys of the members in a namespace, or in all if namespace is empty. Unlike List
// it neither waits nor fails: it tells what the handlers have been sent.
func (s *Selection) Keys(namespace string) (keys []types.NamespacedName) {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	for key := range s.members.in(namespace) {
		keys = append(keys, key)
	}
	return keys
}

// IndexedKeys is Keys for the members that an index has under a value.
func (s *Selection) IndexedKeys(v IndexedValue) []types.NamespacedName {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	if x := s.indexes[v.Index]; x != nil {
		return slices.Collect(maps.Keys(x.members[v.Value]))
	}
	return nil
}

// IndexValues returns the values that an index has for the members, and for the newer states that
// readers can see already.
func (s *Selection) IndexValues(name string) sets.Set[string] {
	s.kind.mu.RLock()
	defer s.kind.mu.RUnlock()
	x := s.indexes[name]
	if x == nil {
		return nil
	}
	values := sets.KeySet(x.members)
	for _, m := range s.corrections("") {
		values.Insert(x.valuesOf(m)...)
	}
	return values
}

func (x *index) valuesOf(m *member) []string {
	if m == nil {
		return nil
	}
	values, err := x.extract(m.Object)
	if err != nil {
		utilruntime.HandleError(fmt.Errorf("indexing %s: %w", m.key(), err))
	}
	return values
}

func (x *index) has(m *member, value string) bool { return slices.Contains(x.valuesOf(m), value) }

// replace updates the index when a member changes from old to m. Either may be nil.
func (x *index) replace(key types.NamespacedName, old, m *member) {
	for _, value := range x.valuesOf(old) {
		if delete(x.members[value], key); len(x.members[value]) == 0 {
			delete(x.members, value)
		}
	}
	for _, value := range x.valuesOf(m) {
		if x.members[value] == nil {
			x.members[value] = map[types.NamespacedName]*member{}
		}
		x.members[value][key] = m
	}
}
