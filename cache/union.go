package cache

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/operator/informers"
)

// union returns one selection with the terms of all the watches that serve a reader. It starts no
// informer, since those watches already have the same terms. It is kept when the reader is dropped,
// so that a change of namespaces does not index every object again.
func (key readerKey) union() (*indexedSelection, error) {
	sc := key.cache
	if sc.unions[key] == nil {
		selection, err := sc.selectObjects(key.objectType, termsOf(key.serving()))
		if err != nil {
			return nil, err
		}
		sc.unions[key] = &indexedSelection{selection: selection}
	}
	return sc.unions[key], nil
}

// updateUnions brings the unions up to date after a change to this cache's watches of a kind.
func (sc *scopedCache) updateUnions(kind schema.GroupKind) {
	for key, union := range sc.unions {
		if !key.dependsOn(sc, kind) {
			continue
		}
		if serving := key.serving(); len(serving) > 0 {
			union.selection.SetTerms(termsOf(serving))
		} else {
			sc.stopUnion(key)
		}
	}
}

func (c *core) stopUnion(key readerKey) {
	if union := c.unions[key]; union != nil {
		union.selection.Stop()
		delete(c.unions, key)
	}
}

func termsOf(watches []*Watch) *informers.Terms {
	all := &informers.Terms{}
	for _, w := range watches {
		if terms := w.terms(); terms != nil {
			all.Namespaced = append(all.Namespaced, terms.Namespaced...)
			all.ClusterScoped = append(all.ClusterScoped, terms.ClusterScoped...)
		}
	}
	return all
}
