package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/operator/informers"
)

// IndexField lets the view's Lists match a field. As in controller-runtime, it has the
// root watch the kind. In a scope it starts nothing.
func (sc *scopedCache) IndexField(_ context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	typ, err := sc.objectTypeOf(object)
	if err != nil {
		return err
	}
	if sc.isManager {
		if _, err := sc.implicitWatch(typ); err != nil {
			return err
		}
	}
	return sc.addIndexers(typ, toolscache.Indexers{indexName(field): func(item any) ([]string, error) {
		object, ok := item.(client.Object)
		if !ok {
			return nil, fmt.Errorf("%T is not a Kubernetes object", item)
		}
		var values []string
		for _, value := range extract(object) {
			values = append(values, indexValue("", value))
			if namespace := object.GetNamespace(); namespace != "" {
				values = append(values, indexValue(namespace, value))
			}
		}
		return values, nil
	}})
}

// Names and values are spelled as controller-runtime does, for those who add indexers by hand.
func indexName(field string) string { return "field:" + field }

func indexValue(namespace, value string) string {
	return cmp.Or(namespace, "__all_namespaces") + "/" + value
}

// addIndexers keeps indexers with the view, so that they outlast any change of its filters.
func (sc *scopedCache) addIndexers(typ objectType, added toolscache.Indexers) error {
	sc.mu.Lock()
	defer sc.mu.Unlock()
	indexers := toolscache.Indexers{}
	maps.Copy(indexers, sc.indexers[typ])
	for name, extract := range added {
		if indexers[name] != nil {
			return fmt.Errorf("indexer conflict: %s", name)
		}
		indexers[name] = extract
	}
	sc.indexers[typ] = indexers
	sc.dropReaders(typ.gvk.GroupKind())
	return nil
}

// An indexedSelection is given its view's indexes when it is first read.
type indexedSelection struct {
	selection *informers.Selection
	indexers  toolscache.Indexers // those that it has; core.mu guards it
}

func (s *indexedSelection) index(indexers toolscache.Indexers) error {
	missing := maps.Clone(indexers)
	maps.DeleteFunc(missing, func(name string, _ toolscache.IndexFunc) bool { return s.indexers[name] != nil })
	s.indexers = indexers
	return s.selection.AddIndexers(missing)
}

// An informer is a selection whose indexes belong to its view.
type informer struct {
	*informers.Selection
	watch *Watch
}

func (i informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.watch.cache.addIndexers(i.watch.objectType, indexers)
}
