package cache

import (
	"context"
	"reflect"
	"slices"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// A readerKey names the reads of one object type through one cache.
type readerKey struct {
	cache *scopedCache
	objectType
}

// serving returns the watches whose objects can answer these reads. A scope uses only its own
// watches, while the manager's cache uses those of every scope with its identity too.
func (key readerKey) serving() []*Watch {
	return slices.DeleteFunc(slices.Clone(key.cache.watches[key.gvk.GroupKind()]), func(w *Watch) bool {
		return !key.cache.isManager && w.cache != key.cache || w.cache.identity != key.cache.identity ||
			w.objectType.gvk != key.gvk || !w.objectType.form.Serves(key.form)
	})
}

// dependsOn reports whether a change to a cache's watches of a kind can affect these reads.
func (key readerKey) dependsOn(sc *scopedCache, kind schema.GroupKind) bool {
	return (key.cache == sc || key.cache.isManager) && key.gvk.GroupKind() == kind
}

// A reader is a snapshot of all that the reads of one readerKey depend on, so that a read need not
// take core.mu. When any of that changes, the reader is marked as dropped, and the next read makes
// another.
type reader struct {
	readerKey
	limit      *limit
	namespaces namespaces
	indexers   toolscache.Indexers

	// selection has the objects of all the watches that can serve, or is nil if none can.
	selection *informers.Selection
	// complete says that selection has every object that the cache may read, so that no read needs
	// the server.
	complete bool
	// references set the filters of some of the cache's own watches.
	references []*references

	dropped atomic.Bool
}

// read calls f with the current reader for the type of example, which is an object or a list. If
// the reader was dropped while f ran, the result may be wrong, so it calls f again with a new one.
func read[T runtime.Object](ctx context.Context, sc *scopedCache, example T, objectTypeOf func(T) (objectType, error), f func(*reader) error) (*reader, error) {
	for {
		known, _ := sc.byType.Load(reflect.TypeOf(example))
		r, _ := known.(*reader)
		if r == nil || r.dropped.Load() {
			typ, err := objectTypeOf(example)
			if err != nil {
				return nil, err
			}
			if r, err = sc.readerOf(ctx, typ); err != nil {
				return nil, err
			}
			if typ.form == informers.Typed {
				if kinds, _, _ := sc.scheme.ObjectKinds(example); len(kinds) == 1 {
					sc.byType.Store(reflect.TypeOf(example), r)
				}
			}
		}
		if err := f(r); !r.dropped.Load() || ctx.Err() != nil && err != nil {
			return r, err
		}
	}
}

// readerOf returns the current reader of an object type, once the cache's namespaces are known. It
// fails if the cache has not been started.
func (sc *scopedCache) readerOf(ctx context.Context, typ objectType) (r *reader, err error) {
	started := sc.pool.HasStarted()
	if started {
		if err := sc.awaitNamespaces(ctx); err != nil {
			return nil, err
		}
	}
	sc.mu.RLock()
	r = sc.readers[readerKey{sc, typ}]
	sc.mu.RUnlock()
	if r == nil {
		r, err = sc.newReader(typ)
	}
	if err == nil && !started {
		err = &crcache.ErrCacheNotStarted{}
	}
	return r, err
}

func (sc *scopedCache) newReader(typ objectType) (*reader, error) {
	if err := sc.watchOnRead(typ); err != nil {
		return nil, err
	}
	sc.mu.Lock()
	defer sc.mu.Unlock()
	key := readerKey{sc, typ}
	if r := sc.readers[key]; r != nil {
		return r, nil
	}
	if !sc.declares(typ.gvk.GroupKind()) {
		return nil, &OutOfScopeError{Scope: sc.name, Kind: typ.gvk}
	}

	r := &reader{readerKey: key, limit: sc.limits.of(typ.gvk), namespaces: sc.namespaces, indexers: sc.indexers[typ]}
	if err := r.selectFrom(key.serving()); err != nil {
		return nil, err
	}
	sc.readers[key] = r
	return r, nil
}

// watchOnRead makes the manager's cache start watching a kind at its first read, as
// controller-runtime does. It does not if a scope watches the kind, since an unfiltered informer
// would undo the saving of that scope's filter.
func (sc *scopedCache) watchOnRead(typ objectType) error {
	sc.mu.RLock()
	watched := sc.implicit[typ] != nil
	scoped := slices.ContainsFunc(sc.watches[typ.gvk.GroupKind()], func(w *Watch) bool { return !w.cache.isManager })
	sc.mu.RUnlock()
	switch {
	case !sc.isManager || watched:
		return nil
	case sc.failOnMissing:
		return &crcache.ErrResourceNotCached{GVK: typ.gvk}
	case scoped:
		return nil
	}
	if _, err := sc.live.RESTMapper().RESTMapping(typ.gvk.GroupKind(), typ.gvk.Version); meta.IsNoMatchError(err) {
		return err
	}
	_, err := sc.implicitWatch(typ)
	return err
}

// selectFrom sets the reader's selection. It uses a watch's own selection if one is enough, and
// otherwise the union of the watches. Either way, a change is visible to the reader before any of
// the cache's handlers is told of it.
func (r *reader) selectFrom(watches []*Watch) (err error) {
	own := slices.DeleteFunc(slices.Clone(watches), func(w *Watch) bool { return w.cache != r.cache })
	r.complete = slices.ContainsFunc(own, (*Watch).selectsAll)
	for _, w := range own {
		if w.references != nil {
			r.references = append(r.references, w.references)
		}
	}
	declared := slices.DeleteFunc(own, func(w *Watch) bool { return w.inherits })

	var from *indexedSelection
	switch implicit := r.cache.implicit[r.objectType]; {
	case len(watches) == 0:
		return nil
	case r.cache.isManager && implicit != nil:
		from = &implicit.indexedSelection
	case len(declared) == 1 && declared[0].objectType == r.objectType:
		from = &declared[0].indexedSelection
	default:
		if from, err = r.union(); err != nil {
			return err
		}
	}
	r.selection = from.selection
	return from.index(r.indexers)
}

// dropReaders drops the readers that depend on this cache's watches of a kind. Call it before
// changing those watches, so that a read which overlaps the change is made again.
func (sc *scopedCache) dropReaders(kind schema.GroupKind) {
	for key, r := range sc.readers {
		if key.dependsOn(sc, kind) {
			r.dropped.Store(true)
			delete(sc.readers, key)
		}
	}
}

// namespaced reports whether the kind is namespaced.
func (r *reader) namespaced() (bool, error) {
	if r.selection != nil {
		return r.selection.Namespaced()
	}
	return apiutil.IsGVKNamespaced(r.gvk, r.cache.live.RESTMapper())
}

// checkNamespace refuses a namespace that the scope or the cache's options leave out.
func (r *reader) checkNamespace(namespace string) error {
	if namespace != "" && !r.namespaces.has(namespace) {
		return &OutOfScopeError{Scope: r.cache.name, Kind: r.gvk, Namespace: namespace}
	}
	if _, ok := r.limit.regionOf(namespace); !ok {
		return &OutOfScopeError{Kind: r.gvk, Namespace: namespace}
	}
	return nil
}

// covers reports whether the selection has every object that the parts of a read select.
func (r *reader) covers(parts []informers.Term) bool {
	filters := make([]selector.Filter, len(parts))
	for i, part := range parts {
		filters[i] = part.Filter
	}
	return r.selection != nil && r.selection.Covers(filters...)
}

// isScopeWatchRefusal reports whether a read through the manager's cache failed only because the
// server refuses some scope's watch. Such a read can still be sent to the server.
func (r *reader) isScopeWatchRefusal(err error) bool {
	return r.cache.isManager && !r.complete && (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err))
}

// mayAskServer returns a NotCoveredError if the scope has FailUncoveredReads and the kind is not
// among its Reads.
func (r *reader) mayAskServer(asked selector.Filter) error {
	if r.cache.failUncovered && !r.cache.serverReadKinds.Has(r.gvk.GroupKind()) {
		return &NotCoveredError{Scope: r.cache.name, Kind: r.gvk, Read: asked.String()}
	}
	return nil
}
