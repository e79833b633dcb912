package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// noContinue is the token with which controller-runtime marks a list from its cache.
const noContinue = "continue-not-supported"

// List reads the objects that the options select in this cache's namespaces. It answers from memory
// if the watches are sure to have all of them, and otherwise from the server.
func (sc *scopedCache) List(ctx context.Context, out client.ObjectList, options ...client.ListOption) error {
	o := (&client.ListOptions{}).ApplyOptions(options)
	if o.Continue != "" {
		return errors.New("continue list option is not supported by the cache")
	}
	var items []informers.Item
	r, err := read(ctx, sc, out, sc.itemTypeOf, func(r *reader) (err error) {
		items, err = r.list(ctx, out, o)
		return err
	})
	if err != nil {
		return err
	}

	objects := make([]runtime.Object, len(items))
	for i, item := range items {
		objects[i] = r.objectForCaller(item, o.UnsafeDisableDeepCopy)
	}
	out.SetContinue(noContinue)
	return meta.SetList(out, objects)
}

func (c *core) itemTypeOf(list client.ObjectList) (objectType, error) {
	gvk, err := apiutil.GVKForObject(list, c.scheme)
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	return objectType{gvk, informers.FormOf(list)}, err
}

func (r *reader) list(ctx context.Context, example client.ObjectList, o *client.ListOptions) ([]informers.Item, error) {
	q := informers.Query{Namespace: o.Namespace, Labels: o.LabelSelector, Limit: int(o.Limit), Stale: o.DisableReadYourWritesConsistency}
	namespaced, err := r.namespaced()
	switch {
	case err != nil:
		return nil, err
	case namespaced && q.Namespace != "":
		if err := r.checkNamespace(q.Namespace); err != nil {
			return nil, err
		}
	case !namespaced && !r.cache.isManager:
		q.Namespace = ""
	}
	if o.FieldSelector != nil {
		if err := r.addFields(&q, o.FieldSelector); err != nil {
			return nil, err
		}
	}

	// asked returns the read as a filter, to compare with the watches' filters. An index that is
	// named after one of the server's fields is taken to mean that field. The exception is a read
	// that asks for two different values of it, which only an index can match.
	asked := func() selector.Filter {
		return selector.NewFilter(q.Namespace, o.LabelSelector, o.FieldSelector).WithoutFields(func(f fields.Requirement) bool {
			return slices.ContainsFunc(q.Indexed, func(v informers.IndexedValue) bool {
				return v.Index == indexName(f.Field) && (f.Operator == selection.NotEquals || v.Value != indexValue(q.Namespace, f.Value))
			})
		})
	}
	if r.complete || r.covers(r.limit.intersect(asked(), namespaced, r.namespaces)) {
		if items, err := r.selection.List(ctx, q); !errors.Is(err, informers.ErrUnknownField) && !r.isScopeWatchRefusal(err) {
			return items, r.readError(ctx, err)
		}
	}
	if err := r.mayAskServer(asked()); err != nil {
		return nil, err
	}
	return r.listFromServer(ctx, example, q, namespaced)
}

// addFields adds a field selector to a query, using an index for each field that has one. As in
// controller-runtime, the manager's cache refuses any other field. A scope accepts it.
func (r *reader) addFields(q *informers.Query, selected fields.Selector) error {
	var err error
	q.Fields = selector.NewFilter("", nil, selected).WithoutFields(func(f fields.Requirement) bool {
		name := indexName(f.Field)
		switch exact := f.Operator != selection.NotEquals; {
		case exact && r.indexers[name] != nil:
			q.Indexed = append(q.Indexed, informers.IndexedValue{Index: name, Value: indexValue(q.Namespace, f.Value)})
			return true
		case !r.cache.isManager:
		case exact:
			err = fmt.Errorf("index with name %s does not exist: add it with IndexField", name)
		default:
			err = errors.New("non-exact field matches are not supported by the cache")
		}
		return false
	})
	return err
}

// listFromServer answers a query from the server. It applies the cache's limits, transforms and
// indexes, so that the result is what an unfiltered informer would have given.
func (r *reader) listFromServer(ctx context.Context, example client.ObjectList, q informers.Query, namespaced bool) ([]informers.Item, error) {
	if !namespaced {
		q.Namespace = ""
	}
	var items []informers.Item
	keep := func(object runtime.Object, policy *informers.Policy) error {
		object.GetObjectKind().SetGroupVersionKind(r.gvk)
		item, err := transform(object, policy)
		if err != nil {
			return err
		}
		for _, indexed := range q.Indexed {
			if values, err := r.indexers[indexed.Index](item.Object); err != nil || !slices.Contains(values, indexed.Value) {
				return err
			}
		}
		items = append(items, item)
		return nil
	}
	for _, part := range r.limit.intersect(selector.NewFilter(q.Namespace, q.Labels, nil).And(q.Fields), namespaced, r.namespaces) {
		o := listOptionsFor(part.Filter, namespaced)
		if len(q.Indexed) == 0 {
			o.Limit = int64(q.Limit)
		}
		for more := !part.Filter.Impossible(); more; more = o.Continue != "" {
			page := emptyLike(example)
			if err := r.cache.live.List(ctx, page, o); err != nil {
				return nil, err
			}
			if err := meta.EachListItem(page, func(object runtime.Object) error { return keep(object, part.Policy) }); err != nil {
				return nil, err
			}
			if q.Limit > 0 && len(items) >= q.Limit {
				return items[:q.Limit], nil
			}
			o.Continue = page.GetContinue()
		}
	}
	return items, nil
}

func listOptionsFor(filter selector.Filter, namespaced bool) *client.ListOptions {
	o := &client.ListOptions{}
	o.Namespace, o.LabelSelector, o.FieldSelector = filter.Request(namespaced)
	return o
}
