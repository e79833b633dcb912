package cache_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
)

func TestForbiddenNamesTheGrantAndHeals(t *testing.T) {
	t.Parallel()
	o := startOperator(t, unprivileged, confined)
	o.put("a", "")
	get := func() error { return o.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{}) }

	err := get()
	want := `grant list and watch on secrets, with a RoleBinding in namespace "` + o.namespace + `"`
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want Forbidden with %q", err, want)
	}
	if status := cache.Informers(o.GetCache()); len(status) != 1 || !apierrors.IsForbidden(status[0].Err) {
		t.Errorf("the informers are %+v", status)
	}
	revoke := o.grant(o.namespace, "secrets")
	eventually(t, get)

	// What is no longer kept current is no longer served.
	revoke()
	eventually(t, func() error {
		o.proxy.cut()
		return same("forbidden", []bool{apierrors.IsForbidden(get())}, []bool{true})
	})
}

func TestNarrowWatchStaysUntilTheWiderOneIsAllowed(t *testing.T) {
	t.Parallel()
	o := startOperator(t, unprivileged)
	o.grant(o.namespace, "secrets")
	mine := cache.Where(client.MatchingLabels{"of": o.namespace})
	_, events := o.watch(o.scope("narrow"), &corev1.Secret{}, mine)
	wide := o.scopeWith(cache.ScopeOptions{Name: "wide"})
	_, err := wide.Watch(&corev1.Secret{}, mine)
	must(t, err)
	if err := wide.GetClient().Get(o.ctx(), o.key("a"), &corev1.Secret{}); !apierrors.IsForbidden(err) {
		t.Fatalf("the wide scope's read: %v", err)
	}
	_, lateEvents := o.watch(o.scope("late"), &corev1.Secret{}, mine)
	apart := []string{"typed Secret [labels of=NS] for wide", "typed Secret [namespace NS; labels of=NS] for late,narrow"}
	o.wantInformers(apart...)

	revoke := o.grant("", "secrets")
	o.wantInformers("typed Secret [labels of=NS] for late,narrow,wide")
	o.put("a", "of="+o.namespace)
	lateEvents.want("add a of=" + o.namespace)

	revoke()
	eventually(t, func() error {
		o.proxy.cut()
		return same("informers", []int{len(cache.Informers(o.GetCache()))}, []int{2})
	})
	o.wantInformers(apart...)
	o.put("b", "of="+o.namespace)
	events.want("add a of="+o.namespace, "add b of="+o.namespace)
}

func TestManagerReadsPastAScopesForbiddenWatch(t *testing.T) {
	t.Parallel()
	o := startOperator(t, unprivileged)
	o.grant(o.namespace, "secrets")
	o.put("a", "")
	o.watch(o.scope("allowed"), &corev1.Secret{}, cache.Filter{})
	_, err := o.scopeWith(cache.ScopeOptions{Name: "forbidden"}).Watch(&corev1.Secret{}, red)
	must(t, err)
	o.wantList(o.GetClient(), "a", client.InNamespace(o.namespace))
}

func TestForbiddenKindHoldsUpOnlyItsOwnController(t *testing.T) {
	t.Parallel()
	o := newOperator(t, unprivileged, confined)
	o.grant(o.namespace, "secrets")
	o.put("a", "")
	must(t, admin.Create(o.ctx(), &corev1.ConfigMap{ObjectMeta: secret(o.namespace, "b", "").ObjectMeta}))

	allowed, forbidden := make(reconciler, 1), make(reconciler, 1)
	must(t, cache.ControllerManagedBy(o.scope("allowed")).For(&corev1.Secret{}).Complete(allowed))
	must(t, cache.ControllerManagedBy(o.scope("forbidden")).For(&corev1.ConfigMap{}).Complete(forbidden))
	must(t, o.GetFieldIndexer().IndexField(o.ctx(), &corev1.Pod{}, "none", func(client.Object) []string { return nil }))
	o.start()
	allowed.want(o, "a")

	o.grant(o.namespace, "configmaps")
	forbidden.want(o, "b")
}
