package informers

import (
	"iter"

	"k8s.io/apimachinery/pkg/types"
)

// A table holds values by namespace and then by name.
type table[V any] map[string]map[string]*V

func (t table[V]) get(key types.NamespacedName) *V { return t[key.Namespace][key.Name] }

func (t table[V]) set(key types.NamespacedName, value *V) {
	if t[key.Namespace] == nil {
		t[key.Namespace] = map[string]*V{}
	}
	t[key.Namespace][key.Name] = value
}

func (t table[V]) delete(key types.NamespacedName) {
	if delete(t[key.Namespace], key.Name); len(t[key.Namespace]) == 0 {
		delete(t, key.Namespace)
	}
}

// count counts the values in a namespace, or in all namespaces if namespace is empty.
func (t table[V]) count(namespace string) int {
	if namespace != "" {
		return len(t[namespace])
	}
	n := 0
	for _, values := range t {
		n += len(values)
	}
	return n
}

// in yields the values in a namespace, or in all namespaces if namespace is empty. The caller may
// delete them as it goes.
func (t table[V]) in(namespace string) iter.Seq2[types.NamespacedName, *V] {
	return func(yield func(types.NamespacedName, *V) bool) {
		each := func(namespace string) bool {
			for name, value := range t[namespace] {
				if !yield(types.NamespacedName{Namespace: namespace, Name: name}, value) {
					return false
				}
			}
			return true
		}
		if namespace != "" {
			each(namespace)
			return
		}
		for namespace := range t {
			if !each(namespace) {
				return
			}
		}
	}
}
