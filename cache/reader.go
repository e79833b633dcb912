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
	view *view
	shape
}

// serving returns the watches whose objects a reader may use.
func (key readerKey) serving() []*Watch {
	return slices.DeleteFunc(slices.Clone(key.view.watches[key.gvk.GroupKind()]), func(w *Watch) bool {
		return !key.view.root && w.view != key.view || w.shape.gvk != key.gvk || !w.shape.form.Serves(key.form)
	})
}

func (key readerKey) dependsOn(v *view, kind schema.GroupKind) bool {
	return (key.view == v || key.view.root) && key.gvk.GroupKind() == kind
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
func read[T runtime.Object](ctx context.Context, v *view, example T, shapeOf func(T) (shape, error), f func(*reader) error) (*reader, error) {
	for {
		known, _ := v.byType.Load(reflect.TypeOf(example))
		r, _ := known.(*reader)
		if r == nil || r.dropped.Load() {
			s, err := shapeOf(example)
			if err != nil {
				return nil, err
			}
			if r, err = v.readerOf(ctx, s); err != nil {
				return nil, err
			}
			if s.form == informers.Typed {
				if kinds, _, _ := v.scheme.ObjectKinds(example); len(kinds) == 1 {
					v.byType.Store(reflect.TypeOf(example), r)
				}
			}
		}
		if err := f(r); !r.dropped.Load() || ctx.Err() != nil && err != nil {
			return r, err
		}
	}
}

// readerOf returns the current reader of a shape, once that can be read.
func (v *view) readerOf(ctx context.Context, s shape) (r *reader, err error) {
	started := v.pool.HasStarted()
	if started {
		if err := v.awaitNamespaces(ctx); err != nil {
			return nil, err
		}
	}
	v.mu.RLock()
	r = v.readers[readerKey{v, s}]
	v.mu.RUnlock()
	if r == nil {
		r, err = v.newReader(s)
	}
	if err == nil && !started {
		err = &crcache.ErrCacheNotStarted{}
	}
	return r, err
}

func (v *view) newReader(s shape) (*reader, error) {
	if err := v.watchOnRead(s); err != nil {
		return nil, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	key := readerKey{v, s}
	if r := v.readers[key]; r != nil {
		return r, nil
	}
	if !v.declares(s.gvk.GroupKind()) {
		return nil, &OutOfScopeError{Scope: v.name, Kind: s.gvk}
	}

	r := &reader{readerKey: key, limit: v.limits.of(s.gvk), namespaces: v.namespaces, indexers: v.indexers[s]}
	if err := r.selectFrom(key.serving()); err != nil {
		return nil, err
	}
	v.readers[key] = r
	return r, nil
}

// watchOnRead has the root start watching a kind at its first read, as controller-runtime
// does, unless a scope has chosen a filter for that kind.
func (v *view) watchOnRead(s shape) error {
	v.mu.RLock()
	watched := v.implicit[s] != nil
	scoped := slices.ContainsFunc(v.watches[s.gvk.GroupKind()], func(w *Watch) bool { return !w.view.root })
	v.mu.RUnlock()
	switch {
	case !v.root || watched:
		return nil
	case v.failOnMissing:
		return &crcache.ErrResourceNotCached{GVK: s.gvk}
	case scoped:
		return nil
	}
	if _, err := v.live.RESTMapper().RESTMapping(s.gvk.GroupKind(), s.gvk.Version); meta.IsNoMatchError(err) {
		return err
	}
	_, err := v.implicitWatch(s)
	return err
}

// selectFrom borrows the selection of the view's only watch, or else takes their union.
// Either way the reader has heard of a change by the time that any of the view's handlers has.
func (r *reader) selectFrom(watches []*Watch) (err error) {
	own := slices.DeleteFunc(slices.Clone(watches), func(w *Watch) bool { return w.view != r.view })
	r.complete = slices.ContainsFunc(own, (*Watch).selectsAll)
	declared := slices.DeleteFunc(own, func(w *Watch) bool { return w.inherits })

	var from *indexedSelection
	switch implicit := r.view.implicit[r.shape]; {
	case len(watches) == 0:
		return nil
	case r.view.root && implicit != nil:
		from = &implicit.indexedSelection
	case len(declared) == 1 && declared[0].shape == r.shape:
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
func (v *view) dropReaders(kind schema.GroupKind) {
	for key, r := range v.readers {
		if key.dependsOn(v, kind) {
			r.dropped.Store(true)
			delete(v.readers, key)
		}
	}
}

// namespaced reports the kind's scope.
func (r *reader) namespaced() (bool, error) {
	if r.selection != nil {
		return r.selection.Namespaced()
	}
	return apiutil.IsGVKNamespaced(r.gvk, r.view.live.RESTMapper())
}

// check refuses a namespace that the view or the cache's options leave out.
func (r *reader) check(namespace string) error {
	if namespace != "" && !r.namespaces.has(namespace) {
		return &OutOfScopeError{Scope: r.view.name, Kind: r.gvk, Namespace: namespace}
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
func (r *reader) isOthersFailure(err error) bool {
	return r.view.root && !r.complete && (apierrors.IsForbidden(err) || apierrors.IsBadRequest(err))
}

// mayAskServer refuses a read that is not covered, if the scope says so.
func (r *reader) mayAskServer(asked selector.Filter) error {
	if r.view.failUncovered && !r.view.unwatched.Has(r.gvk.GroupKind()) {
		return &NotCoveredError{Scope: r.view.name, Kind: r.gvk, Read: asked.String()}
	}
	return nil
}
