package cache

import (
	"context"
	"fmt"
	"slices"

	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// A Watch holds the objects of one kind that its filter selects in its scope's namespaces.
// It is safe for concurrent use.
type Watch struct {
	cache      *scopedCache
	objectType objectType
	example    client.Object
	indexedSelection
	stopped chan struct{}

	// core.mu guards the fields below.
	filter Filter
	// inherits says to ignore filter, and use the filters that the scope has declared for the kind.
	// It is set on an implicit watch in a scope that already had such filters.
	inherits   bool
	references *references // what sets the filter, if Builder.References made the watch
}

// newWatch returns a watch that selects nothing until it is added. It may ask the server about the
// kind, so the caller must not hold core.mu.
func (sc *scopedCache) newWatch(typ objectType, filter Filter) (*Watch, error) {
	if err := filter.check(typ.gvk.Kind); err != nil {
		return nil, err
	}
	selection, err := sc.selectObjects(typ, nil)
	if err != nil {
		return nil, err
	}
	return &Watch{cache: sc, objectType: typ, indexedSelection: indexedSelection{selection: selection}, stopped: make(chan struct{}), filter: filter}, nil
}

// add starts a new watch. The caller holds core.mu.
func (sc *scopedCache) add(w *Watch) error {
	if sc.closed {
		w.selection.Stop()
		return fmt.Errorf("scope %q is closed", sc.name)
	}
	kind := w.objectType.gvk.GroupKind()
	sc.watches[kind] = append(sc.watches[kind], w)
	w.changed()
	return nil
}

// implicitWatch returns the watch that serves controller-runtime's own calls for an object type,
// such as GetInformer. It starts one if there is none.
func (sc *scopedCache) implicitWatch(typ objectType) (*Watch, error) {
	sc.mu.RLock()
	w := sc.implicit[typ]
	sc.mu.RUnlock()
	if w != nil {
		return w, nil
	}

	w, err := sc.newWatch(typ, Filter{})
	if err != nil {
		return nil, err
	}
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if first := sc.implicit[typ]; first != nil {
		w.selection.Stop()
		return first, nil
	}
	sc.implicit[typ] = w
	w.inherits = len(w.declaredSiblings()) > 0
	if err := sc.add(w); err != nil {
		delete(sc.implicit, typ)
		return nil, err
	}
	return w, nil
}

// declaredSiblings returns the scope's watches of the same kind that were made by Scope.Watch.
func (w *Watch) declaredSiblings() []*Watch {
	sc := w.cache
	return slices.DeleteFunc(slices.Clone(sc.watches[w.objectType.gvk.GroupKind()]), func(other *Watch) bool {
		return other.cache != sc || other.objectType.gvk != w.objectType.gvk || other == sc.implicit[other.objectType]
	})
}

// filters returns the filters in effect. The watch selects what any of them does.
func (w *Watch) filters() []Filter {
	if !w.inherits {
		return []Filter{w.filter}
	}
	var filters []Filter
	for _, sibling := range w.declaredSiblings() {
		filters = append(filters, sibling.filter)
	}
	return filters
}

// selectsAll reports whether the watch's filters together match every object.
func (w *Watch) selectsAll() bool {
	var alternatives []selector.Filter
	for _, filter := range w.filters() {
		alternatives = append(alternatives, filter.filters(true)...)
	}
	return selector.Covers(selector.Filter{}, alternatives...)
}

// terms returns what the watch asks of the pool, or nil while its namespaces are unknown.
func (w *Watch) terms() *informers.Terms {
	sc := w.cache
	if !wakeup.Happened(sc.namespacesKnown) {
		return nil
	}
	limit := sc.limits.of(w.objectType.gvk)
	terms := func(namespaced bool) (terms []informers.Term) {
		for _, filter := range w.filters() {
			for _, alternative := range filter.filters(namespaced) {
				terms = append(terms, limit.intersect(alternative, namespaced, sc.namespaces)...)
			}
		}
		return terms
	}
	return &informers.Terms{Namespaced: terms(true), ClusterScoped: terms(false)}
}

// changed passes a change of the watch on to the pool, to readers, and to the watches that inherit
// its filter. The caller holds core.mu.
func (w *Watch) changed() {
	kind := w.objectType.gvk.GroupKind()
	w.cache.dropReaders(kind)
	for _, other := range w.cache.watches[kind] {
		if other == w || other.cache == w.cache && other.inherits {
			other.selection.SetTerms(other.terms())
		}
	}
	w.cache.updateUnions(kind)
}

// SetFilter replaces the filter, keeping handlers and indexes. Handlers get an add for each object
// that enters and a delete for each that leaves, and nothing for those that stay.
func (w *Watch) SetFilter(filter Filter) error {
	if err := filter.check(w.objectType.gvk.Kind); err != nil {
		return err
	}
	w.setFilter(filter)
	return nil
}

func (w *Watch) setFilter(filter Filter) {
	w.cache.mu.Lock()
	defer w.cache.mu.Unlock()
	w.filter = filter
	w.changed()
}

// Stop ends the watch, and the informers that nothing else uses. It may be called more than once.
func (w *Watch) Stop() {
	w.cache.mu.Lock()
	defer w.cache.mu.Unlock()
	w.stop()
}

func (w *Watch) stop() {
	if wakeup.Happened(w.stopped) {
		return
	}
	close(w.stopped)
	sc, kind := w.cache, w.objectType.gvk.GroupKind()
	if sc.implicit[w.objectType] == w {
		delete(sc.implicit, w.objectType)
	}
	if sc.watches[kind] = slices.DeleteFunc(sc.watches[kind], func(other *Watch) bool { return other == w }); len(sc.watches[kind]) == 0 {
		delete(sc.watches, kind)
	}
	w.changed()
	w.selection.Stop()
}

// Informer returns the watch as an informer, to which handlers and indexes can be added.
func (w *Watch) Informer() crcache.Informer { return informer{w.selection, w} }

// Source returns the watch as a source, for a controller's Watch or a builder's WatchesRawSource.
func (w *Watch) Source(h handler.EventHandler, predicates ...predicate.Predicate) source.SyncingSource {
	return source.Kind(watchCache{w.cache, func(client.Object) *Watch { return w }}, w.example, h, predicates...)
}

func (w *Watch) awaitSync(ctx context.Context) bool {
	select {
	case <-w.selection.HasSyncedChecker().Done():
	case <-w.stopped:
	case <-ctx.Done():
	}
	return w.selection.HasSynced() || wakeup.Happened(w.stopped)
}

// A watchCache is the cache that a controller-runtime source is given, so that its GetInformer gets
// one particular watch. It never waits for a sync, since the source goes on to wait for its own
// handler.
type watchCache struct {
	*scopedCache
	watchOf func(client.Object) *Watch
}

func (c watchCache) GetInformer(_ context.Context, object client.Object, _ ...crcache.InformerGetOption) (crcache.Informer, error) {
	return c.watchOf(object).Informer(), nil
}

func (watchCache) WaitForCacheSync(context.Context) bool { return true }
