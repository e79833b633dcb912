package cache

import (
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/operator/informers"
)

// union returns the selection of all the watches that serve a reader. It opens no informer,
// since each of its terms is already wanted. It outlasts the reader, so that a change of
// namespaces does not index every object again.
func (key readerKey) union() (*indexedSelection, error) {
	v := key.view
	if v.unions[key] == nil {
		selection, err := v.pool.Select(informers.Want{User: v.name, Kind: key.gvk, Form: key.form, Terms: termsOf(key.serving())})
		if err != nil {
			return nil, err
		}
		v.unions[key] = &indexedSelection{selection: selection}
	}
	return v.unions[key], nil
}

// updateUnions follows a change to a view's watches of a kind.
func (v *view) updateUnions(kind schema.GroupKind) {
	for key, union := range v.unions {
		if !key.dependsOn(v, kind) {
			continue
		}
		if serving := key.serving(); len(serving) > 0 {
			union.selection.SetTerms(termsOf(serving))
		} else {
			v.stopUnion(key)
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
