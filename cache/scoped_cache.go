package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// A view is a controller-runtime Cache: the manager's own, which is the root, or a scope's.
type view struct {
	*core
	name          string
	root          bool
	failUncovered bool
	unwatched     sets.Set[schema.GroupKind] // the kinds that it may read with no watch

	// follower selects the namespaces, if they go by their labels. placed is closed once
	// they are known.
	follower *informers.Selection
	placed   chan struct{}

	// byType has the latest *reader of each Go type that stands for one kind. It spares a
	// read the look-ups that would make it slower than controller-runtime's.
	byType sync.Map

	// core.mu guards the fields below.
	namespaces namespaces
	implicit   map[shape]*Watch // those that GetInformer has returned
	indexers   map[shape]toolscache.Indexers
	closed     bool
}

// A shape is a kind in one of its Go representations.
type shape struct {
	gvk  schema.GroupVersionKind
	form informers.Form
}

func newView(c *core, name string) *view {
	return &view{core: c, name: name, placed: make(chan struct{}), implicit: map[shape]*Watch{}, indexers: map[shape]toolscache.Indexers{}}
}

func (c *core) shapeOf(object client.Object) (shape, error) {
	gvk, err := apiutil.GVKForObject(object, c.scheme)
	return shape{gvk, informers.FormOf(object)}, err
}

// Start is the core's, for the root. A scope runs with its manager.
func (v *view) Start(ctx context.Context) error {
	if !v.root {
		return fmt.Errorf("scope %q is started by its manager", v.name)
	}
	return v.core.Start(ctx)
}

// GetInformer returns the view's informer of a kind. In a scope that already watches the
// kind, it has those watches' filters.
func (v *view) GetInformer(ctx context.Context, object client.Object, options ...crcache.InformerGetOption) (crcache.Informer, error) {
	s, err := v.shapeOf(object)
	if err != nil {
		return nil, err
	}
	return v.getInformer(ctx, s, options)
}

// GetInformerForKind is GetInformer for the scheme's type of a kind.
func (v *view) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...crcache.InformerGetOption) (crcache.Informer, error) {
	return v.getInformer(ctx, shape{gvk, informers.Typed}, options)
}

func (v *view) getInformer(ctx context.Context, s shape, options []crcache.InformerGetOption) (crcache.Informer, error) {
	w, err := v.implicitWatch(s)
	if err != nil {
		return nil, err
	}
	var o crcache.InformerGetOptions
	for _, option := range options {
		option(&o)
	}
	if ptr.Deref(o.BlockUntilSynced, true) && v.pool.HasStarted() {
		if err := v.awaitNamespaces(ctx); err != nil {
			return nil, err
		}
		if err := w.selection.WaitForSync(ctx); err != nil {
			return nil, syncError(ctx, s.gvk.Kind, err)
		}
	}
	return w.Informer(), nil
}

// syncError gives the end of a wait the type that controller-runtime does.
func syncError(ctx context.Context, kind string, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for the %s informer to sync", kind), 0)
	}
	return err
}

// RemoveInformer stops what GetInformer returned, and forgets its indexes. An informer
// that other watches share goes on for them.
func (v *view) RemoveInformer(_ context.Context, object client.Object) error {
	s, err := v.shapeOf(object)
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if w := v.implicit[s]; w != nil {
		delete(v.indexers, s)
		w.stop()
		v.stopUnion(readerKey{v, s})
	}
	return nil
}

// WaitForCacheSync waits for the view's own watches. The root passes over one that is
// refused: its manager starts no controller until this returns.
func (v *view) WaitForCacheSync(ctx context.Context) bool {
	for _, event := range []<-chan struct{}{v.pool.Started(), v.placed} {
		if !await(ctx, event) {
			return false
		}
	}
	v.mu.RLock()
	watches := v.ownWatches()
	v.mu.RUnlock()
	for _, w := range watches {
		if v.root && w.selection.WaitForSync(ctx) != nil && ctx.Err() != nil || !v.root && !w.awaitSync(ctx) {
			return false
		}
	}
	return true
}

// await prefers an event that has happened to a context that has ended.
func await(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
	case <-ctx.Done():
	}
	return wakeup.Happened(event)
}

func (v *view) ownWatches() []*Watch {
	all := slices.Concat(slices.Collect(maps.Values(v.watches))...)
	return slices.DeleteFunc(all, func(w *Watch) bool { return w.view != v })
}

// declares reports whether the view may read a kind.
func (v *view) declares(kind schema.GroupKind) bool {
	return v.root || !v.closed && (v.unwatched.Has(kind) || slices.ContainsFunc(v.watches[kind], func(w *Watch) bool { return w.view == v }))
}
