package cache_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

func withOptions(change func(*crcache.Options)) setup {
	return func(_ string, _ *rest.Config, options *manager.Options) { change(&options.Cache) }
}

func TestOptionsSelectWhatTheyDoInTheStockCache(t *testing.T) {
	t.Parallel()
	a, b, c := newNamespace(t, nil), newNamespace(t, nil), newNamespace(t, nil)
	tint := func(value string) labels.Selector { return labels.SelectorFromSet(labels.Set{"tint": value + a}) }
	for _, namespace := range []string{a, b, c} {
		for _, value := range []string{"x", "y", "z"} {
			must(t, admin.Create(t.Context(), secret(namespace, value, "tint="+value+a)))
		}
	}
	secrets := func(byObject crcache.ByObject) map[client.Object]crcache.ByObject {
		return map[client.Object]crcache.ByObject{&corev1.Secret{}: byObject}
	}
	type byNamespace = map[string]crcache.Config
	for _, options := range []crcache.Options{
		{DefaultLabelSelector: tint("x"), DefaultNamespaces: byNamespace{a: {}, b: {LabelSelector: labels.Everything()}}},
		{DefaultLabelSelector: tint("x"), DefaultNamespaces: byNamespace{a: {LabelSelector: tint("y")}, crcache.AllNamespaces: {}}},
		{DefaultNamespaces: byNamespace{a: {LabelSelector: tint("x")}, b: {}}, ByObject: secrets(crcache.ByObject{Label: tint("y")})},
		{DefaultNamespaces: byNamespace{a: {LabelSelector: tint("x")}}, ByObject: secrets(crcache.ByObject{Namespaces: byNamespace{a: {}, c: {LabelSelector: tint("z")}}})},
		{DefaultNamespaces: byNamespace{a: {}}, ByObject: secrets(crcache.ByObject{Label: tint("y"), Namespaces: byNamespace{}})},
		{DefaultFieldSelector: fields.OneTermEqualSelector("metadata.namespace", c)},
	} {
		var lists [2][]string
		for i, newCache := range []crcache.NewCacheFunc{cache.New, crcache.New} {
			o := startOperator(t, func(_ string, _ *rest.Config, m *manager.Options) {
				m.Cache, m.NewCache, m.NewClient = options, newCache, nil
			})
			list := &corev1.SecretList{}
			must(t, o.GetClient().List(o.ctx(), list))
			lists[i] = describeItems(list, versioned)
		}
		must(t, same(fmt.Sprintf("with %+v", options), lists[0], lists[1]))
	}
}

func TestOptionsAreAHardLimitOnScopes(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined, withOptions(func(options *crcache.Options) {
		options.DefaultLabelSelector = labels.SelectorFromSet(labels.Set{"ours": "yes"})
		options.DefaultFieldSelector = fields.OneTermEqualSelector("type", "Opaque")
		options.DefaultTransform = crcache.TransformStripManagedFields()
	}))
	o.put("red", "ours=yes,red=1")
	o.put("plain", "ours=yes")
	o.put("theirs", "red=1")
	typed := secret(o.namespace, "typed", "ours=yes,red=1")
	typed.Type = "example.com/typed"
	must(t, admin.Create(o.ctx(), typed))

	scope := o.scopeWith(cache.ScopeOptions{Name: "s"})
	c := scope.GetClient()
	_, events := o.watch(scope, &corev1.Secret{}, red)
	events.want("list red ours=yes,red=1")
	o.wantList(c, "plain red")
	wantNotFound(t, c.Get(o.ctx(), o.key("theirs"), &corev1.Secret{}))
	wantNotFound(t, c.Get(o.ctx(), o.key("typed"), &corev1.Secret{}))
	wantError[*cache.OutOfScopeError](t, c.List(o.ctx(), &corev1.SecretList{}, client.InNamespace("default")))

	live := &corev1.Secret{}
	if must(t, c.Get(o.ctx(), o.key("plain"), live)); live.ManagedFields != nil {
		t.Error("a read from the server was not transformed")
	}
}

func stripMetadata(item any) (any, error) {
	object := item.(client.Object)
	object.SetLabels(nil)
	object.SetFinalizers(nil)
	return object, nil
}

func TestTransformDoesNotChangeWhatAFilterSelects(t *testing.T) {
	t.Parallel()
	o := startOperator(t, withOptions(func(options *crcache.Options) { options.DefaultTransform = stripMetadata }))
	o.watch(o.scope("wide"), &corev1.Secret{}, cache.Filter{})
	_, byLabel := o.watch(o.scope("label"), &corev1.Secret{}, red)
	_, byField := o.watch(o.scope("field"), &corev1.Secret{}, cache.Where(client.MatchingFields{"type": "Opaque"}))
	o.put("plain", "")
	o.put("red", "red=1")
	byLabel.want("add red")
	byField.want("add plain", "add red")
	o.wantInformers("typed Secret [namespace NS] for label,wide", "typed Secret [namespace NS; fields type=Opaque] for field")
}

func TestOwnershipSurvivesATransform(t *testing.T) {
	t.Parallel()
	o := startOperator(t, withOptions(func(options *crcache.Options) { options.DefaultTransform = stripMetadata }))
	limits := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "a", Finalizers: []string{"example.com/f"}}}
	must(t, admin.Create(o.ctx(), limits))
	_, err := o.GetCache().GetInformer(o.ctx(), limits)
	must(t, err)

	selection, err := o.GetCache().(informers.Provider).InformerPool().Select(informers.Want{
		User: "gc", Kind: corev1.SchemeGroupVersion.WithKind("LimitRange"), Form: informers.Ownership, Terms: informers.Everything,
	})
	must(t, err)
	o.wantInformers("typed LimitRange [everything] for gc,manager")
	item, err := selection.Get(o.ctx(), o.key("a"), false)
	must(t, err)
	must(t, same("finalizers", item.Object.GetFinalizers(), limits.Finalizers))

	must(t, o.GetCache().RemoveInformer(o.ctx(), limits))
	o.wantInformers("ownership LimitRange [everything] for gc")
}

func TestHandlersAreResyncedAtTheSyncPeriod(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined, withOptions(func(options *crcache.Options) { options.SyncPeriod = new(time.Second) }))
	o.put("a", "")
	informer, err := o.GetCache().GetInformer(o.ctx(), &corev1.Secret{})
	must(t, err)
	var byDefault, byOwn, never atomic.Int32
	count := func(n *atomic.Int32) toolscache.ResourceEventHandler {
		return toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { n.Add(1) }}
	}
	_, err = informer.AddEventHandlerWithResyncPeriod(count(&never), 0)
	must(t, err)
	_, err = informer.AddEventHandlerWithResyncPeriod(count(&byOwn), time.Second)
	must(t, err)
	_, err = informer.AddEventHandler(count(&byDefault))
	must(t, err)
	eventually(t, func() error {
		return same("resynced", []bool{byDefault.Load() > 1, byOwn.Load() > 1, never.Load() > 0}, []bool{true, true, false})
	})
}

func TestHooksAndSwitchesAreHonoured(t *testing.T) {
	t.Parallel()
	var made, failures atomic.Int32
	o := startOperator(t, unprivileged, confined, withOptions(func(options *crcache.Options) {
		options.DefaultEnableWatchBookmarks = new(false)
		options.DefaultWatchErrorHandler = func(context.Context, *toolscache.Reflector, error) { failures.Add(1) }
		options.NewInformer = func(lw toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			made.Add(1)
			return toolscache.NewSharedIndexInformer(lw, example, resync, indexers)
		}
	}))
	o.put("a", "red=1")
	w, err := o.scope("s").Watch(&corev1.Secret{}, red)
	must(t, err)
	events := record(t, w.Informer())
	eventually(t, func() error { return same("failed", []bool{failures.Load() > 0}, []bool{true}) })
	o.grant(o.namespace, "secrets")
	events.awaitSync()
	o.remove("a")
	events.want("list a red=1", "delete a")
	if made.Load() != 1 || o.proxy.open("/secrets") != 1 || o.proxy.open("allowWatchBookmarks") != 0 {
		t.Errorf("%d informers were made, and %d watches ask for bookmarks", made.Load(), o.proxy.open("allowWatchBookmarks"))
	}
}
