package gc_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/gc"
)

// startManager runs a manager that has a collector, and informers for the given objects.
func startManager(t *testing.T, config *rest.Config, options manager.Options, cached ...client.Object) (manager.Manager, collector) {
	t.Helper()
	options.Metrics = metricsserver.Options{BindAddress: "0"}
	mgr, err := manager.New(config, options)
	must(t, err)
	for _, object := range cached {
		_, err := mgr.GetCache().GetInformer(t.Context(), object)
		must(t, err)
	}
	c, err := gc.AddToManager(mgr, worldResources)
	must(t, err)

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- mgr.Start(ctx) }()
	t.Cleanup(func() {
		stop()
		must(t, <-stopped)
	})
	return mgr, collector{c, t}
}

func TestManagersInformerIsSharedAndItsObjectsStayAsTheyAre(t *testing.T) {
	p := newProxy()
	forgetful := func(object any) (any, error) {
		object.(client.Object).SetFinalizers(nil)
		return object, nil
	}
	mgr, c := startManager(t, p.config(), manager.Options{NewCache: cache.New, Cache: crcache.Options{
		DefaultUnsafeDisableDeepCopy: new(true),
		ByObject:                     map[client.Object]crcache.ByObject{&corev1.Secret{}: {Transform: forgetful}},
	}}, &corev1.ConfigMap{}, &corev1.Secret{})
	w := newWorld(t, "secret", "b", "a secret! b", "c secret")
	c.settle()
	var shared corev1.ConfigMap
	must(t, mgr.GetCache().Get(t.Context(), client.ObjectKey{Namespace: configMap.namespace, Name: w.nameOf("a")}, &shared))

	w.delete("secret", orphan)
	c.settle()
	w.expect("b", "a b", "c")
	if got, want := w.describe(&shared), "a secret! b"; got != want {
		t.Errorf("the informer's object has become %q, want %q", got, want)
	}
	for _, resource := range []string{"configmaps", "secrets", "widgets"} {
		if n := p.openWatches(resource); n != 1 {
			t.Errorf("%s has %d watches, want 1", resource, n)
		}
	}
}

func TestLeavingTheManagersFilterIsNoDeletion(t *testing.T) {
	for name, newCache := range map[string]crcache.NewCacheFunc{"our cache": cache.New, "controller-runtime's": crcache.New} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "a", "b a", "c", "d c")
			w.patch("a", map[string]any{"labels": map[string]string{"chosen": "yes"}})
			_, c := startManager(t, cluster.Admin(), manager.Options{NewCache: newCache, Cache: crcache.Options{
				DefaultLabelSelector: labels.SelectorFromSet(labels.Set{"chosen": "yes"}),
			}}, &corev1.ConfigMap{})
			c.settle()

			w.patch("a", map[string]any{"labels": map[string]any{"chosen": nil}})
			w.delete("c", background)
			c.settle()
			w.expect("a", "b a")
		})
	}
}
