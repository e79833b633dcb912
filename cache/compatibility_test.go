package cache_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubefan/kubefan/cache"
)

func TestNothingInTheOptionsSelectsAllAsInControllerRuntime(t *testing.T) {
	t.Parallel()
	for _, newCache := range []crcache.NewCacheFunc{crcache.New, cache.New} {
		o := startOperator(t, confined, func(_ string, _ *rest.Config, options *manager.Options) {
			options.NewCache = newCache
			options.Cache.DefaultLabelSelector, options.Cache.DefaultFieldSelector = labels.Nothing(), fields.Nothing()
		})
		o.put("a", "")
		eventually(t, func() error { return o.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{}) })
	}
}

func TestWrappedCacheKeepsReadYourWritesAndScopes(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined, func(_ string, _ *rest.Config, options *manager.Options) {
		options.NewCache = func(config *rest.Config, options crcache.Options) (crcache.Cache, error) {
			inner, err := cache.New(config, options)
			return struct{ crcache.Cache }{inner}, err
		}
	})
	o.wantList(o.GetClient(), "")
	o.watch(o.scope("s"), &corev1.Secret{}, red)
	o.wantInformers("typed Secret [namespace NS] for manager,s")
	defer o.proxy.stall("secrets")()
	must(t, o.GetClient().Create(o.ctx(), secret(o.namespace, "a", "")))
	o.wantList(o.GetClient(), "a")
}

func TestScopeReadsUnstructuredObjectsAsTheManagerDoes(t *testing.T) {
	t.Parallel()
	for _, cached := range []bool{false, true} {
		o := startOperator(t, func(_ string, _ *rest.Config, options *manager.Options) {
			options.Client.Cache = &client.CacheOptions{Unstructured: cached}
		})
		object, list := &unstructured.Unstructured{}, &unstructured.UnstructuredList{}
		object.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Secret"))
		list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("SecretList"))
		scope := o.scope("s")
		o.watch(scope, object, cache.Filter{})
		t.Cleanup(o.proxy.stall("secrets"))
		o.put("a", "")

		c := scope.GetClient()
		must(t, c.List(o.ctx(), list))
		found := []bool{len(list.Items) == 1, c.Get(o.ctx(), o.key("a"), object) == nil, c.Get(o.ctx(), o.key("a"), object, cache.OnlyWatched) == nil}
		must(t, same("found by List, Get and OnlyWatched", found, []bool{!cached, !cached, false}))
	}
}
