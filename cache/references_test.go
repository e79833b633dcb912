package cache_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/cache"
)

var namesInData = cache.ByName(func(m *corev1.ConfigMap) []string { return strings.Fields(m.Data["names"]) })

func referrer(namespace, name, names string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: secret(namespace, name, "").ObjectMeta, Data: map[string]string{"names": names}}
}

// await discards reconciles until one has this name.
func (r reconciler) await(o *operator, name string) {
	o.t.Helper()
	for ctx, got := o.ctx(), ""; got != name; {
		select {
		case got = <-r:
		case <-ctx.Done():
			o.t.Fatalf("%s was not reconciled", name)
		}
	}
}

func TestReferencesAreWatchedByNameUntilTheLastReferrerGoes(t *testing.T) {
	t.Parallel()
	o := startOperator(t, unprivileged)
	o.grant(o.namespace, "configmaps")
	o.grant(o.namespace, "secrets", "tls", "later")
	o.put("tls", "v=1")
	o.put("other", "")
	must(t, admin.Create(o.ctx(), referrer(o.namespace, "a", "tls no later in/valid")))
	must(t, admin.Create(o.ctx(), referrer(o.namespace, "b", "tls")))

	scope := o.scopeWith(cache.ScopeOptions{Name: "s", Namespaces: []string{o.namespace}, FailUncoveredReads: true})
	c, seen := scope.GetClient(), make(reconciler)
	must(t, cache.ControllerManagedBy(scope).For(&corev1.ConfigMap{}).References(&corev1.Secret{}, namesInData).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			var tls, later corev1.Secret
			if err := c.Get(ctx, o.key("tls"), &tls); err != nil {
				return reconcile.Result{}, err
			}
			request.Name = fmt.Sprintf("%s %s %t", request.Name, tls.Labels["v"], c.Get(ctx, o.key("later"), &later) == nil)
			return seen.Reconcile(ctx, request)
		})))
	seen.await(o, "a 1 false")
	o.put("tls", "v=2")
	seen.await(o, "b 2 false")
	o.fromMemory(func() {
		must(t, c.Get(o.ctx(), o.key("tls"), &corev1.Secret{}))
		if err := c.Get(o.ctx(), o.key("later"), &corev1.Secret{}); !apierrors.IsNotFound(err) {
			t.Errorf("a name that does not exist: %v", err)
		}
	})
	if err := c.Get(o.ctx(), o.key("no"), &corev1.Secret{}); !apierrors.IsForbidden(err) {
		t.Errorf("a name with no grant: %v", err)
	}
	wantError[*cache.NotCoveredError](t, c.Get(o.ctx(), o.key("other"), &corev1.Secret{}))
	o.put("later", "")
	seen.await(o, "a 2 true")

	must(t, admin.Delete(o.ctx(), referrer(o.namespace, "a", "")))
	o.wantInformers("typed ConfigMap [namespace NS] for s", "typed Secret [namespace NS; fields metadata.name=tls] for s")
	must(t, admin.Update(o.ctx(), referrer(o.namespace, "b", "")))
	o.wantInformers("typed ConfigMap [namespace NS] for s")
}

func TestReferenceIsCoveredAsSoonAsItsReferrerCanBeRead(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("tls", "")
	scope := o.scopeWith(cache.ScopeOptions{Name: "s", Namespaces: []string{o.namespace}, FailUncoveredReads: true})
	must(t, cache.ControllerManagedBy(scope).For(&corev1.ConfigMap{}).
		References(&corev1.Secret{}, namesInData).References(&corev1.Namespace{}, namesInData).Complete(make(reconciler)))
	c := scope.GetClient()
	o.wantListOf(&corev1.ConfigMapList{}, c, "")
	defer o.proxy.stall("configmaps")()

	must(t, c.Create(o.ctx(), referrer(o.namespace, "a", "tls default")))
	must(t, c.Get(o.ctx(), o.key("tls"), &corev1.Secret{}))
	must(t, c.Get(o.ctx(), client.ObjectKey{Name: "default"}, &corev1.Namespace{}))
}

func TestBuilderRefusesReferencesThatMeanNothing(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	start := func() *cache.Builder { return cache.ControllerManagedBy(o.scope("s")) }
	for name, b := range map[string]*cache.Builder{
		"no For":      start().References(&corev1.Secret{}, namesInData),
		"no function": start().For(&corev1.ConfigMap{}).References(&corev1.Secret{}, nil),
		"a Where":     start().For(&corev1.ConfigMap{}).References(&corev1.Secret{}, namesInData).Where(),
	} {
		if b.Complete(make(reconciler)) == nil {
			t.Errorf("References with %s was accepted", name)
		}
	}
}
