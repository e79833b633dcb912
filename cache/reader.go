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

type readerKey struct {
	cache *scopedCache
	objectType
}

// serving returns the watches whose objects a reader may use.
func (key readerKey) serving() []*Watch {
	return slices.DeleteFunc(slices.Clone(key.cache.watches[key.gvk.GroupKind()]), func(w *Watch) bool {
		return !key.cache.isManager && w.cache != key.cache || w.objectType.gvk != key.gvk || !w.objectType.form.Serves(key.form)
	})
}

func (key readerKey) dependsOn(sc *scopedCache, kind schema.GroupKind) bool {
	return (key.cache == sc || key.cache.isManager) && key.gvk.GroupKind() == kind
}

// A reader is all that a view's reads of one shape depend on. It never changes: when any
// of that does, it is dropped, and the next read makes another.
type reader struct {
	readerKey
	limit      *limit
	namespaces namespaces
	indexers   toolscache.Indexers

	// selection has the objects of all the watches that can serve, or is nil if none can.
	selection *informers.Selection
	// complete says that selection has everything that the view may read.
	complete bool

	dropped atomic.Bool
}

// read calls f with the reader of an object or a list, again if that was dropped in the
// meantime. shapeOf tells the example's shape.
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

// readerOf returns the current reader of a shape, once that can be read.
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

// watchOnRead has the root start watching a kind at its first read, as controller-runtime
// does, unless a scope has chosen a filter for that kind.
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

// selectFrom borrows the selection of the view's only watch, or else takes their union.
// Either way the reader has heard of a change by the time that any of the view's handlers has.
func (r *reader) selectFrom(watches []*Watch) (err error) {
	own := slices.DeleteFunc(slices.Clone(watches), func(w *Watch) bool { return w.cache != r.cache })
	r.complete = slices.ContainsFunc(own, (*Watch).selectsAll)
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

// dropReaders drops those that a change to a view's watches of a kind may outdate. It must
// come before the change, so that a read which overlaps it is made again.
func (sc *scopedCache) dropReaders(kind schema.GroupKind) {
	for key, r := range sc.readers {
		if key.dependsOn(sc, kind) {
			r.dropped.Store(true)
			delete(sc.readers, key)
		}
	}
}

// namespaced reports the kind's scope.
func (r *reader) namespaced() (bool, error) {
	if r.selection != nil {
		return r.selection.Namespaced()
	}
	return apiutil.IsGVKNamespaced(r.gvk, r.cache.live.RESTMapper())
}

// check refuses a namespace that the view or the cache's options leave out.
func (r *reader) checkNamespace(namespace string) error {
	if namespace != "" && !r.namespaces.has(namespace) {
		return &OutOfScopeError{Scope: r.cache.name, Kind: r.gvk, Namespace: namespace}
	}
	if _, ok := r.limit.regionOf(namespace); !ok {
		return &OutOfScopeError{Kind: r.gvk, Namespace: namespace}
	}
	return nil
}

// covers reports whether the selection has all the objects of some parts of a read.
func (r *reader) covers(parts []informers.Term) bool {
	filters := make([]selector.Filter, len(parts))
	for i, part := range parts {
		filters[i] = part.Filter
	}
	return r.selection != nil && r.selection.Covers(filters...)
}

// isOthersFailure reports an error that the root has met in a scope's watch. The server can still answer.
func (r *reader) isScopeWatchRefusal(err error) bool {
	return r.cache.isManager && !r.complete && (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err))
}

// mayAskServer refuses a read that is not covered, if the scope says so.
func (r *reader) mayAskServer(asked selector.Filter) error {
	if r.cache.failUncovered && !r.cache.serverReadKinds.Has(r.gvk.GroupKind()) {
		return &NotCoveredError{Scope: r.cache.name, Kind: r.gvk, Read: asked.String()}
	}
	return nil
}
