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
func (v *view) IndexField(_ context.Context, object client.Object, field string, extract client.IndexerFunc) error {
	s, err := v.shapeOf(object)
	if err != nil {
		return err
	}
	if v.root {
		if _, err := v.implicitWatch(s); err != nil {
			return err
		}
	}
	return v.addIndexers(s, toolscache.Indexers{indexName(field): func(item any) ([]string, error) {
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
func (v *view) addIndexers(s shape, added toolscache.Indexers) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	indexers := toolscache.Indexers{}
	maps.Copy(indexers, v.indexers[s])
	for name, extract := range added {
		if indexers[name] != nil {
			return fmt.Errorf("indexer conflict: %s", name)
		}
		indexers[name] = extract
	}
	v.indexers[s] = indexers
	v.dropReaders(s.gvk.GroupKind())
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
	return i.watch.view.addIndexers(i.watch.shape, indexers)
}
