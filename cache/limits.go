package cache

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// defaultSyncPeriod is the same as controller-runtime's.
const defaultSyncPeriod = 10 * time.Hour

// limits are the namespaces, selectors and transforms of controller-runtime's cache options. No
// watch or read goes beyond them.
type limits struct {
	byKind map[schema.GroupVersionKind]*limit // from ByObject
	others *limit                             // for all other kinds
}

// A limit says which objects of one kind the cache may hold. The options can differ by namespace,
// so it is divided into regions that do not overlap. Each region is a term, with its own filter and
// policy.
type limit struct {
	clusterScoped informers.Term
	// namespaced has a region for each named namespace, and under "" one for all the others.
	namespaced map[string]informers.Term
}

func newLimits(options crcache.Options) (limits, error) {
	defaults := crcache.Config{
		LabelSelector:         options.DefaultLabelSelector,
		FieldSelector:         options.DefaultFieldSelector,
		Transform:             options.DefaultTransform,
		UnsafeDisableDeepCopy: options.DefaultUnsafeDisableDeepCopy,
		EnableWatchBookmarks:  options.DefaultEnableWatchBookmarks,
		SyncPeriod:            options.SyncPeriod,
	}
	l := limits{byKind: map[schema.GroupVersionKind]*limit{}}
	newLimit := func(namespaces map[string]crcache.Config, ofKind crcache.Config) *limit {
		whole := newRegion("", ofKind, defaults)
		if len(namespaces) == 0 {
			return &limit{whole, map[string]informers.Term{"": whole}}
		}
		regions := map[string]informers.Term{}
		for namespace, config := range namespaces {
			regions[namespace] = newRegion(namespace, config, ofKind, options.DefaultNamespaces[namespace], defaults)
		}
		if others, ok := regions[""]; ok {
			for _, namespace := range slices.Sorted(maps.Keys(regions))[1:] {
				others.Filter = others.Filter.And(selector.NewFilter("", nil, fields.OneTermNotEqualSelector(selector.NamespaceField, namespace)))
			}
			regions[""] = others
		}
		return &limit{whole, regions}
	}
	l.others = newLimit(options.DefaultNamespaces, crcache.Config{})

	for object, byObject := range options.ByObject {
		gvk, err := apiutil.GVKForObject(object, options.Scheme)
		if err != nil {
			return l, fmt.Errorf("ByObject: %w", err)
		}
		namespaces := byObject.Namespaces
		if namespaces == nil {
			namespaces = options.DefaultNamespaces
		} else if namespaced, err := apiutil.IsGVKNamespaced(gvk, options.Mapper); err != nil && !meta.IsNoMatchError(err) {
			return l, fmt.Errorf("ByObject: %w", err)
		} else if err == nil && !namespaced {
			return l, fmt.Errorf("ByObject: %s is not namespaced, so its Namespaces must be nil", gvk.Kind)
		}
		l.byKind[gvk] = newLimit(namespaces, crcache.Config{
			LabelSelector:         byObject.Label,
			FieldSelector:         byObject.Field,
			Transform:             byObject.Transform,
			UnsafeDisableDeepCopy: byObject.UnsafeDisableDeepCopy,
			EnableWatchBookmarks:  byObject.EnableWatchBookmarks,
			SyncPeriod:            byObject.SyncPeriod,
		})
	}
	return l, nil
}

// newRegion returns the region of a namespace. It takes each setting from the first config that has
// it.
func newRegion(namespace string, configs ...crcache.Config) informers.Term {
	var c crcache.Config
	for _, next := range configs {
		if c.LabelSelector == nil {
			c.LabelSelector = next.LabelSelector
		}
		if c.FieldSelector == nil {
			c.FieldSelector = next.FieldSelector
		}
		if c.Transform == nil {
			c.Transform = next.Transform
		}
		c.UnsafeDisableDeepCopy = cmp.Or(c.UnsafeDisableDeepCopy, next.UnsafeDisableDeepCopy)
		c.EnableWatchBookmarks = cmp.Or(c.EnableWatchBookmarks, next.EnableWatchBookmarks)
		c.SyncPeriod = cmp.Or(c.SyncPeriod, next.SyncPeriod)
	}
	// controller-runtime sends a selector as its text. That of labels.Nothing and fields.Nothing is
	// empty, so they select everything.
	if c.LabelSelector != nil && c.LabelSelector.String() == "" {
		c.LabelSelector = nil
	}
	if c.FieldSelector != nil && c.FieldSelector.String() == "" {
		c.FieldSelector = nil
	}
	return informers.Term{
		Filter: selector.NewFilter(namespace, c.LabelSelector, c.FieldSelector),
		Policy: &informers.Policy{
			Transform:   c.Transform,
			NoBookmarks: !ptr.Deref(c.EnableWatchBookmarks, true),
			Resync:      ptr.Deref(c.SyncPeriod, defaultSyncPeriod),
			NoDeepCopy:  ptr.Deref(c.UnsafeDisableDeepCopy, false),
		},
	}
}

func (l limits) of(gvk schema.GroupVersionKind) *limit { return cmp.Or(l.byKind[gvk], l.others) }

// regionOf returns the region that a namespace is in, or false if the options leave it out.
func (l *limit) regionOf(namespace string) (informers.Term, bool) {
	region, ok := l.namespaced[namespace]
	if !ok {
		region, ok = l.namespaced[""]
	}
	return region, ok
}

// intersect narrows a filter to what the limit allows in the namespaces within. It returns a term
// for each region or namespace that is left, with that region's policy.
func (l *limit) intersect(filter selector.Filter, namespaced bool, within namespaces) []informers.Term {
	var parts []informers.Term
	add := func(filter selector.Filter, region informers.Term) {
		parts = append(parts, informers.Term{Filter: filter.And(region.Filter), Policy: region.Policy})
	}
	switch namespace := filter.Namespace(); {
	case !namespaced:
		add(filter, l.clusterScoped)
	case namespace != "":
		if region, ok := l.regionOf(namespace); ok && within.has(namespace) {
			add(filter, region)
		}
	case within == nil:
		for _, region := range l.namespaced {
			add(filter, region)
		}
	default:
		for namespace := range within {
			if region, ok := l.regionOf(namespace); ok {
				add(filter.With(selector.NamespaceField, namespace), region)
			}
		}
	}
	return parts
}
