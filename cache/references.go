package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// A ReferenceFunc returns the keys of the objects that an object refers to. A key with no namespace
// is in the referrer's, and one with no name is ignored. Like an index function, it must depend only
// on the object, and must neither change it nor use the cache.
type ReferenceFunc func(referrer client.Object) []client.ObjectKey

// ByName returns the ReferenceFunc for names in the referrer's own namespace, or of a cluster-scoped
// kind. T must be the Go type that was given to For, or *metav1.PartialObjectMetadata with OnlyMetadata.
func ByName[T client.Object](names func(T) []string) ReferenceFunc {
	return func(referrer client.Object) (keys []client.ObjectKey) {
		for _, name := range names(referrer.(T)) {
			keys = append(keys, client.ObjectKey{Name: name})
		}
		return keys
	}
}

// keys returns an object's references with their namespaces filled in. The names come from users,
// so it drops those that no object can have.
func (f ReferenceFunc) keys(referrer client.Object) (keys []client.ObjectKey) {
	for _, key := range f(referrer) {
		key.Namespace = cmp.Or(key.Namespace, referrer.GetNamespace())
		if key.Name != "" && len(rest.IsValidPathSegmentName(key.Name))+len(rest.IsValidPathSegmentName(key.Namespace)) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// References watches exactly those objects of a kind that the objects of For refer to, and
// reconciles the referrers when one is created, changed or deleted. A Get of such an object is
// answered from memory, even if it does not exist. It is let go with its last referrer.
//
// Each name is one list and watch on the server, unless a wider informer is running anyway, so a grant
// with resourceNames is enough. A name that is forbidden fails only its own Gets.
func (b *Builder) References(object client.Object, refersTo ReferenceFunc, options ...builder.WatchesOption) *Builder {
	refs := &references{refersTo: refersTo, index: fmt.Sprint("references:", len(b.planned))}
	b.Watches(object, handler.EnqueueRequestsFromMapFunc(refs.referrersOf), options...)
	planned := b.last()
	planned.filter, planned.references = Nothing(), refs
	if refersTo == nil {
		b.err = errors.Join(b.err, errors.New("a References needs a function"))
	}
	return b
}

// references keeps one watch's filter equal to the names that the objects of another refer to.
// Lock order: references.mu, then core.mu.
type references struct {
	refersTo ReferenceFunc
	// index names an index of the referrers. It has each reference as "namespace/name", and as "name"
	// too, since it is unknown until the kind is served whether that is namespaced.
	index               string
	referrers, referred *Watch

	mu      sync.Mutex       // guards watched, and orders the changes to the filter
	watched sets.Set[string] // the index's values when the filter was last set
}

func (r *references) start(referrers, referred *Watch) error {
	r.referrers, r.referred = referrers, referred
	err := referrers.selection.AddIndexers(toolscache.Indexers{r.index: func(item any) (values []string, _ error) {
		for _, key := range r.refersTo.keys(item.(client.Object)) {
			values = append(values, key.String(), key.Name)
		}
		return values, nil
	}})
	if err != nil {
		return err
	}
	referred.cache.mu.Lock()
	referred.references = r
	referred.changed()
	referred.cache.mu.Unlock()
	return referrers.selection.Follow(func(context.Context) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.update()
	})
}

func referenceValue(key client.ObjectKey) string {
	return toolscache.NamespacedNameAsObjectName(key).String()
}

// catchUp updates the filter unless it has a key already. A reconciler can read a referrer before
// the handler that follows them has run, and its Get must not go to the server for that.
func (r *references) catchUp(key client.ObjectKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.watched.Has(referenceValue(key)) {
		r.update()
	}
}

// update sets the filter from the index. The caller holds mu.
func (r *references) update() {
	values := r.referrers.selection.IndexValues(r.index)
	if values.Equal(r.watched) {
		return
	}
	var keys []client.ObjectKey
	for value := range values {
		if namespace, name, ok := strings.Cut(value, "/"); ok {
			keys = append(keys, client.ObjectKey{Namespace: namespace, Name: name})
		}
	}
	r.watched = values
	r.referred.setFilter(filterOfKeys(keys))
}

func filterOfKeys(keys []client.ObjectKey) Filter {
	filter := Nothing()
	for _, key := range keys {
		filter.alternatives = append(filter.alternatives, alternative{
			namespaces:        []string{key.Namespace},
			match:             selector.Filter{}.With(selector.NameField, key.Name),
			clusterScopedOnly: key.Namespace == "",
		})
	}
	return filter
}

func (r *references) referrersOf(_ context.Context, object client.Object) (requests []reconcile.Request) {
	value := referenceValue(client.ObjectKeyFromObject(object))
	for _, key := range r.referrers.selection.IndexedKeys(informers.IndexedValue{Index: r.index, Value: value}) {
		requests = append(requests, reconcile.Request{NamespacedName: key})
	}
	return requests
}
