package cache

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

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

// A scopedCache implements controller-runtime's Cache. The manager has one and so has each scope.
// All share one core, and each has its own namespaces, watches and indexes.
type scopedCache struct {
	*core
	name               string
	identity           *informers.Identity        // nil for the manager's
	live               client.Client              // reads from the server, with that identity
	offboardingTimeout time.Duration              // ScopeOptions.OffboardingTimeout
	isManager          bool                       // it is the manager's own cache, and not a scope's
	failUncovered      bool                       // ScopeOptions.FailUncoveredReads
	serverReadKinds    sets.Set[schema.GroupKind] // ScopeOptions.Reads

	// namespaceSelection has the Namespaces that match the scope's NamespaceSelector, or is nil if
	// there is none. namespacesKnown is closed once the cache's namespaces have been set.
	namespaceSelection *informers.Selection
	namespacesKnown    chan struct{}

	// byType maps a Go type that stands for exactly one kind to its latest *reader. It saves a read
	// the look-ups in the scheme that would make it slower than controller-runtime's.
	byType sync.Map

	// core.mu guards the fields below.
	namespaces  namespaces            // including those that are leaving
	leaving     map[string]*departure // by namespace
	controllers []*builtController    // those that a departure waits for
	implicit    map[objectType]*Watch // the watches started by GetInformer, IndexField or a first read
	indexers    map[objectType]toolscache.Indexers
	closed      bool
}

// An objectType is a kind in one of its Go representations: typed, unstructured or metadata.
type objectType struct {
	gvk  schema.GroupVersionKind
	form informers.Form
}

func newScopedCache(c *core, name string, live client.Client) *scopedCache {
	return &scopedCache{
		core:            c,
		name:            name,
		live:            live,
		namespacesKnown: make(chan struct{}),
		leaving:         map[string]*departure{},
		implicit:        map[objectType]*Watch{},
		indexers:        map[objectType]toolscache.Indexers{},
	}
}

// selectObjects returns a selection in the cache's name, and with its identity.
func (sc *scopedCache) selectObjects(typ objectType, terms *informers.Terms) (*informers.Selection, error) {
	return sc.pool.Select(informers.Want{User: sc.name, Kind: typ.gvk, Form: typ.form, Identity: sc.identity, Terms: terms})
}

func (c *core) objectTypeOf(object client.Object) (objectType, error) {
	gvk, err := apiutil.GVKForObject(object, c.scheme)
	return objectType{gvk, informers.FormOf(object)}, err
}

// Start runs the manager's cache, and with it every scope's. A scope's cache cannot be started by
// itself.
func (sc *scopedCache) Start(ctx context.Context) error {
	if !sc.isManager {
		return fmt.Errorf("scope %q is started by its manager", sc.name)
	}
	return sc.core.Start(ctx)
}

// GetInformer returns the cache's informer of a kind. In a scope that already watches the kind, the
// informer has the filters of those watches.
func (sc *scopedCache) GetInformer(ctx context.Context, object client.Object, options ...crcache.InformerGetOption) (crcache.Informer, error) {
	typ, err := sc.objectTypeOf(object)
	if err != nil {
		return nil, err
	}
	return sc.getInformer(ctx, typ, options)
}

// GetInformerForKind is GetInformer for the scheme's type of a kind.
func (sc *scopedCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...crcache.InformerGetOption) (crcache.Informer, error) {
	return sc.getInformer(ctx, objectType{gvk, informers.Typed}, options)
}

func (sc *scopedCache) getInformer(ctx context.Context, typ objectType, options []crcache.InformerGetOption) (crcache.Informer, error) {
	w, err := sc.implicitWatch(typ)
	if err != nil {
		return nil, err
	}
	var o crcache.InformerGetOptions
	for _, option := range options {
		option(&o)
	}
	if ptr.Deref(o.BlockUntilSynced, true) && sc.pool.HasStarted() {
		if err := sc.awaitNamespaces(ctx); err != nil {
			return nil, err
		}
		if err := w.selection.WaitForSync(ctx); err != nil {
			return nil, syncError(ctx, typ.gvk.Kind, err)
		}
	}
	return w.Informer(), nil
}

// syncError turns the end of ctx during a wait for a sync into the Timeout error that
// controller-runtime returns. It leaves other errors as they are.
func syncError(ctx context.Context, kind string, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return apierrors.NewTimeoutError(fmt.Sprintf("failed waiting for the %s informer to sync", kind), 0)
	}
	return err
}

// RemoveInformer stops what GetInformer returned, and forgets its indexes. If other watches share
// the underlying list and watch, that goes on for them.
func (sc *scopedCache) RemoveInformer(_ context.Context, object client.Object) error {
	typ, err := sc.objectTypeOf(object)
	if err != nil {
		return err
	}
	sc.mu.Lock()
	defer sc.mu.Unlock()
	if w := sc.implicit[typ]; w != nil {
		delete(sc.indexers, typ)
		w.stop()
		sc.stopUnion(readerKey{sc, typ})
	}
	return nil
}

// WaitForCacheSync waits for this cache's own watches. The manager's cache does not wait for a
// watch that the server refuses, because the manager starts no controller until this returns.
func (sc *scopedCache) WaitForCacheSync(ctx context.Context) bool {
	if sc.identify(ctx) {
		return false
	}
	for _, event := range []<-chan struct{}{sc.pool.Started(), sc.namespacesKnown} {
		if !await(ctx, event) {
			return false
		}
	}
	sc.mu.RLock()
	watches := sc.ownWatches()
	sc.mu.RUnlock()
	for _, w := range watches {
		if sc.isManager && w.selection.WaitForSync(ctx) != nil && ctx.Err() != nil || !sc.isManager && !w.awaitSync(ctx) {
			return false
		}
	}
	return true
}

// await waits for event to be closed or ctx to end, and reports whether event is closed.
func await(ctx context.Context, event <-chan struct{}) bool {
	select {
	case <-event:
	case <-ctx.Done():
	}
	return wakeup.Happened(event)
}

func (sc *scopedCache) ownWatches() []*Watch {
	all := slices.Concat(slices.Collect(maps.Values(sc.watches))...)
	return slices.DeleteFunc(all, func(w *Watch) bool { return w.cache != sc })
}

// declares reports whether the cache may read a kind. A scope may if it watches the kind or has it
// among its Reads.
func (sc *scopedCache) declares(kind schema.GroupKind) bool {
	return sc.isManager || !sc.closed && (sc.serverReadKinds.Has(kind) || slices.ContainsFunc(sc.watches[kind], func(w *Watch) bool { return w.cache == sc }))
}
