package cache

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// OnlyWatched makes a Get return NotFound for an object that the scope's watches do not select,
// where it would otherwise ask the server or fail. Use it when a reconciler reads the object that
// it was called for, which may just have left the filter or the scope's namespaces.
var OnlyWatched client.GetOption = onlyWatched{}

type onlyWatched struct{}

func (onlyWatched) ApplyToGet(*client.GetOptions) {}

// Get reads one object. If it is not in memory, Get returns NotFound only when a watch would have
// an object of that name whatever its labels and fields. Otherwise it asks the server.
func (sc *scopedCache) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	o := (&client.GetOptions{}).ApplyOptions(options)
	var item informers.Item
	r, err := read(ctx, sc, out, sc.objectTypeOf, func(r *reader) (err error) {
		item, err = r.get(ctx, key, out, o, slices.Contains(options, OnlyWatched))
		return err
	})
	if err != nil {
		return err
	}

	found := reflect.ValueOf(r.objectForCaller(item, o.UnsafeDisableDeepCopy))
	if into := reflect.ValueOf(out); found.Type() == into.Type() {
		into.Elem().Set(found.Elem())
		return nil
	}
	return fmt.Errorf("cache had type %s, but %T was asked for", found.Type(), out)
}

// objectForCaller returns a deep copy of an item's object, or the shared object itself if the
// cache's options or the caller have disabled deep copies.
func (typ objectType) objectForCaller(item informers.Item, noDeepCopy *bool) runtime.Object {
	if item.Policy.NoDeepCopy || noDeepCopy != nil && *noDeepCopy {
		return item.Object
	}
	copied := item.Object.DeepCopyObject()
	copied.GetObjectKind().SetGroupVersionKind(typ.gvk)
	return copied
}

func (r *reader) get(ctx context.Context, key client.ObjectKey, example client.Object, o *client.GetOptions, onlyWatched bool) (item informers.Item, err error) {
	namespaced, err := r.namespaced()
	switch {
	case err != nil:
		return item, err
	case !namespaced:
		key.Namespace = ""
	case !onlyWatched:
		if err := r.checkNamespace(key.Namespace); err != nil {
			return item, err
		}
	}

	if r.selection != nil {
		item, err = r.selection.Get(ctx, key, o.DisableReadYourWritesConsistency)
		if err != nil && !r.isScopeWatchRefusal(err) || item.Object != nil {
			return item, r.readError(ctx, err)
		}
	}
	for _, refs := range r.references {
		refs.catchUp(key)
	}
	if r.dropped.Load() {
		return item, ctx.Err() // the watches have changed, so read starts again
	}
	if r.complete || onlyWatched || namespaced && key.Namespace == "" {
		return item, r.notFound(key)
	}
	asked := selector.NewFilter(key.Namespace, nil, nil).With(selector.NameField, key.Name)
	parts := r.limit.intersect(asked, namespaced, r.namespaces)
	if err == nil && r.covers(parts) || parts[0].Filter.Impossible() {
		return item, r.notFound(key)
	}
	if err := r.mayAskServer(asked); err != nil {
		return item, err
	}
	return r.getFromServer(ctx, key, example, parts[0], o)
}

// getFromServer reads an object from the server, and treats it as an informer would under the
// cache's options: it is NotFound outside their selectors, and is transformed. part is the object's
// key, intersected with those options.
func (r *reader) getFromServer(ctx context.Context, key client.ObjectKey, example client.Object, part informers.Term, o *client.GetOptions) (item informers.Item, err error) {
	object := emptyLike(example)
	if err := r.cache.live.Get(ctx, key, object, o); err != nil {
		return item, err
	}

	identifies := func(f fields.Requirement) bool {
		return f.Field == selector.NameField || f.Field == selector.NamespaceField
	}
	matches, exact := selector.MetadataOnly.Matcher(part.Filter.WithoutFields(identifies), nil)
	within := matches(object, object)
	if within && !exact {
		// The options select by a field that only the server can evaluate, so ask it.
		selected := &metav1.PartialObjectMetadataList{}
		selected.SetGroupVersionKind(r.gvk)
		if err := r.cache.live.List(ctx, selected, listOptionsFor(part.Filter, key.Namespace != "")); err != nil {
			return item, err
		}
		within = len(selected.Items) > 0
	}
	if !within {
		return item, r.notFound(key)
	}
	return transform(object, part.Policy)
}

// emptyLike returns an empty object or list of the same type and kind.
func emptyLike[T runtime.Object](example T) T {
	empty, _ := reflect.TypeAssert[T](reflect.New(reflect.TypeOf(example).Elem()))
	empty.GetObjectKind().SetGroupVersionKind(example.GetObjectKind().GroupVersionKind())
	return empty
}

func transform(object runtime.Object, policy *informers.Policy) (informers.Item, error) {
	var value any = object
	if policy.Transform != nil {
		var err error
		if value, err = policy.Transform(object); err != nil {
			return informers.Item{}, err
		}
	}
	transformed, ok := value.(informers.Object)
	if !ok {
		return informers.Item{}, fmt.Errorf("the transform returned %T, which is not a Kubernetes object", value)
	}
	return informers.Item{Object: transformed, Policy: policy}, nil
}

func (r *reader) notFound(key client.ObjectKey) error {
	return apierrors.NewNotFound(schema.GroupResource{Group: r.gvk.Group, Resource: r.gvk.Kind}, key.Name)
}

func (r *reader) readError(ctx context.Context, err error) error {
	if errors.Is(err, informers.ErrNotSynced) {
		return syncError(ctx, r.gvk.Kind, err)
	}
	return err
}
