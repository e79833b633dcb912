package cache

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A fakeClient is the client of a FakeScope.
type fakeClient struct {
	client.Client
	scope *FakeScope
}

func (c fakeClient) Get(ctx context.Context, key client.ObjectKey, out client.Object, options ...client.GetOption) error {
	gvk, err := c.GroupVersionKindFor(out)
	if err != nil {
		return err
	}
	filter, within, err := c.declared(ctx, gvk)
	if err != nil {
		return err
	}
	onlyWatched := slices.Contains(options, OnlyWatched)
	notFound := apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, key.Name)
	if key.Namespace != "" && !within.has(key.Namespace) {
		if onlyWatched {
			return notFound
		}
		return &OutOfScopeError{Scope: c.scope.options.Name, Kind: gvk, Namespace: key.Namespace}
	}

	found, watched := emptyLike(out), false
	getErr := c.Client.Get(ctx, key, found, options...)
	if err = client.IgnoreNotFound(getErr); getErr == nil {
		watched, err = filter.Matches(found)
	}
	switch {
	case err != nil:
	case !watched && onlyWatched:
		err = notFound
	case !watched:
		err = c.checkCovered(gvk, filter, key.Namespace != "", selector.NewFilter(key.Namespace, nil, nil).With(selector.NameField, key.Name))
	}
	if err = cmp.Or(err, getErr); err == nil {
		reflect.ValueOf(out).Elem().Set(reflect.ValueOf(found).Elem())
	}
	return err
}

func (c fakeClient) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	gvk, err := c.scope.itemKindOf(out)
	if err != nil {
		return err
	}
	filter, within, err := c.declared(ctx, gvk)
	if err != nil {
		return err
	}
	o := (&client.ListOptions{}).ApplyOptions(options)
	asked := selector.NewFilter(o.Namespace, o.LabelSelector, o.FieldSelector)
	parts := []selector.Filter{asked}
	switch {
	case o.Namespace != "" && !within.has(o.Namespace):
		return &OutOfScopeError{Scope: c.scope.options.Name, Kind: gvk, Namespace: o.Namespace}
	case o.Namespace == "" && within != nil:
		parts = nil
		for namespace := range within {
			parts = append(parts, asked.With(selector.NamespaceField, namespace))
		}
	}
	if err := c.checkCovered(gvk, filter, true, parts...); err != nil {
		return err
	}

	if err := c.Client.List(ctx, out, options...); err != nil {
		return err
	}
	items, err := c.scope.itemsInScope(ctx, out)
	if err != nil {
		return err
	}
	return meta.SetList(out, items)
}

// declared returns what the scope watches of a kind, and its namespaces.
func (c fakeClient) declared(ctx context.Context, gvk schema.GroupVersionKind) (Filter, namespaces, error) {
	filter, err := c.scope.filterOf(ctx, gvk)
	if err != nil {
		return filter, nil, err
	}
	within, err := c.scope.currentNamespaces(ctx)
	return filter, within, err
}

// checkCovered returns a NotCoveredError where a real scope would.
func (c fakeClient) checkCovered(gvk schema.GroupVersionKind, filter Filter, namespaced bool, parts ...selector.Filter) error {
	if !c.scope.options.FailUncoveredReads || c.scope.reads(gvk) {
		return nil
	}
	for _, part := range parts {
		if !selector.Covers(part, filter.filters(namespaced)...) {
			return &NotCoveredError{Scope: c.scope.options.Name, Kind: gvk, Read: part.String()}
		}
	}
	return nil
}
