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

// IndexField adds an index by which this cache's Lists can match a field. On the manager's cache it
// starts an informer for the kind, as in controller-runtime. In a scope it starts nothing.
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

// indexName and indexValue spell names and values as controller-runtime does, so that an indexer
// added directly to an informer works with List as it does there.
func indexName(field string) string { return "field:" + field }

func indexValue(namespace, value string) string {
	return cmp.Or(namespace, "__all_namespaces") + "/" + value
}

// addIndexers keeps indexers with the cache and not with a watch, so that they outlast any change
// to its watches.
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

// An indexedSelection is a selection that is given its cache's indexes when it is first read.
type indexedSelection struct {
	selection *informers.Selection
	indexers  toolscache.Indexers // those added so far; core.mu guards it
}

// index adds those of the indexers that the selection does not have yet.
func (s *indexedSelection) index(indexers toolscache.Indexers) error {
	missing := maps.Clone(indexers)
	maps.DeleteFunc(missing, func(name string, _ toolscache.IndexFunc) bool { return s.indexers[name] != nil })
	s.indexers = indexers
	return s.selection.AddIndexers(missing)
}

// An informer is a watch as a controller-runtime Informer. Indexers that are added to it go to the
// watch's cache.
type informer struct {
	*informers.Selection
	watch *Watch
}

func (i informer) AddIndexers(indexers toolscache.Indexers) error {
	return i.watch.cache.addIndexers(i.watch.objectType, indexers)
}
