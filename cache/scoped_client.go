package cache

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// A scopedClient reads from a scope, and writes through another client.
type scopedClient struct {
	client.Client
	cache     *scopedCache
	apiReader client.Reader

	// These are from the options of the manager's client.
	uncached          sets.Set[schema.GroupVersionKind]
	cacheUnstructured bool
}

func newScopedClient(writer client.Client, sc *scopedCache, apiReader client.Reader) client.Client {
	c := &scopedClient{Client: writer, cache: sc, apiReader: apiReader, uncached: sets.New[schema.GroupVersionKind]()}
	if options := sc.clientOptions.Load(); options != nil {
		c.cacheUnstructured = options.Cache.Unstructured
		for _, object := range options.Cache.DisableFor {
			gvk, _ := writer.GroupVersionKindFor(object) // client.New has checked it
			c.uncached.Insert(gvk)
		}
	}
	return c
}

// bypassesCache reports whether the manager's client would read an object or a list from the server.
func bypassesCache[T runtime.Object](c *scopedClient, out T, typeOf func(T) (objectType, error)) bool {
	if _, ok := any(out).(runtime.Unstructured); ok && !c.cacheUnstructured {
		return true
	}
	if len(c.uncached) == 0 {
		return false
	}
	typ, _ := typeOf(out) // either reader reports the error
	return c.uncached.Has(typ.gvk)
}

func (c *scopedClient) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	if bypassesCache(c, out, c.cache.objectTypeOf) && !slices.Contains(options, OnlyWatched) {
		return c.apiReader.Get(ctx, key, out, options...)
	}
	return c.cache.Get(ctx, key, out, options...)
}

func (c *scopedClient) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	if bypassesCache(c, out, c.cache.itemTypeOf) {
		return c.apiReader.List(ctx, out, options...)
	}
	return c.cache.List(ctx, out, options...)
}

func (c *scopedClient) SubResource(name string) client.SubResourceClient {
	return scopedSubResource{c.Client.SubResource(name), c.cache}
}

type scopedSubResource struct {
	client.SubResourceClient
	cache *scopedCache
}

func (s scopedSubResource) Get(ctx context.Context, object, out client.Object, options ...client.SubResourceGetOption) error {
	typ, err := s.cache.objectTypeOf(object)
	if err != nil {
		return err
	}
	if _, err := s.cache.checkRead(ctx, typ.gvk, object.GetNamespace()); err != nil {
		return err
	}
	return s.SubResourceClient.Get(ctx, object, out, options...)
}

// A scopedReader reads from the server, but only the kinds and namespaces that a scope has
// declared.
type scopedReader struct {
	cache  *scopedCache
	server client.Reader
}

// checkRead refuses a kind or a namespace that the scope has not declared. It returns the
// namespaces in which the kind may be read, or nil if there is no restriction.
func (sc *scopedCache) checkRead(ctx context.Context, gvk schema.GroupVersionKind, namespace string) (namespaces, error) {
	if !wakeup.Happened(sc.namespacesKnown) && !sc.pool.HasStarted() {
		return nil, errors.New("the scope's namespaces are not known until its manager has started")
	}
	if err := sc.awaitNamespaces(ctx); err != nil {
		return nil, err
	}
	sc.mu.RLock()
	declared, within := sc.declares(gvk.GroupKind()), sc.namespaces
	sc.mu.RUnlock()
	if !declared {
		return nil, &OutOfScopeError{Scope: sc.name, Kind: gvk}
	}
	if namespaced, err := apiutil.IsGVKNamespaced(gvk, sc.live.RESTMapper()); err != nil || !namespaced {
		return nil, err
	}
	if namespace != "" && !within.has(namespace) {
		return nil, &OutOfScopeError{Scope: sc.name, Kind: gvk, Namespace: namespace}
	}
	return within, nil
}

func (r scopedReader) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	typ, err := r.cache.objectTypeOf(out)
	if err != nil {
		return err
	}
	if _, err := r.cache.checkRead(ctx, typ.gvk, key.Namespace); err != nil {
		return err
	}
	return r.server.Get(ctx, key, out, options...)
}

// List lists from the server. If the scope has its own namespaces and the options name none, it
// lists each of them and joins the results, which cannot be paged.
func (r scopedReader) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	typ, err := r.cache.itemTypeOf(out)
	if err != nil {
		return err
	}
	o := (&client.ListOptions{}).ApplyOptions(options)
	within, err := r.cache.checkRead(ctx, typ.gvk, o.Namespace)
	switch {
	case err != nil:
		return err
	case within == nil || o.Namespace != "":
		return r.server.List(ctx, out, options...)
	case o.Limit > 0 || o.Continue != "":
		return errors.New("a list across a scope's namespaces cannot be paged: name a namespace")
	}

	var all []runtime.Object
	for _, namespace := range sets.List(sets.Set[string](within)) {
		list := emptyLike(out)
		if err := r.server.List(ctx, list, append(slices.Clip(options), client.InNamespace(namespace))...); err != nil {
			return err
		}
		items, err := meta.ExtractList(list)
		if err != nil {
			return err
		}
		all = append(all, items...)
	}
	return meta.SetList(out, all)
}
