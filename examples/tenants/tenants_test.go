package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/sandbox"
)

func TestTenantsComeAndGo(t *testing.T) {
	ctx := t.Context()
	ctrl.SetLogger(logr.Discard())
	cluster, err := sandbox.Start(ctx, sandbox.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, cluster.Stop()) })
	admin, err := client.New(cluster.Admin(), client.Options{Scheme: newScheme()})
	must(t, err)
	create := func(file, namespace string, picks func(kind string) bool) {
		for _, object := range manifests(t, file, namespace) {
			if picks(object.GetKind()) {
				eventually(t, "creating a "+object.GetKind()+" works", func() bool { return admin.Create(ctx, object) == nil })
			}
		}
	}
	all := func(string) bool { return true }
	settingsOf := func(namespace string) string {
		var deployment appsv1.Deployment
		must(t, client.IgnoreNotFound(admin.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "web"}, &deployment)))
		return deployment.Spec.Template.Annotations[settingsAnnotation]
	}
	create("operator.yaml", "", all)
	create("tenant.yaml", "shop", all)
	create("tenant.yaml", "late", func(kind string) bool { return kind != "RoleBinding" })

	mgr, err := newManager(cluster.Admin(), "system:serviceaccount:default:sites")
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- mgr.Start(ctx) }()
	t.Cleanup(func() { must(t, <-done) })
	hasInformer := func(namespace string, picks func(error) bool) bool {
		return slices.ContainsFunc(cache.Informers(mgr.GetCache()), func(s cache.InformerStatus) bool {
			return strings.Contains(s.Filter, "namespace "+namespace) && picks(s.Err)
		})
	}

	eventually(t, "the tenant with a binding is served", func() bool { return settingsOf("shop") != "" })
	if !hasInformer("late", apierrors.IsForbidden) || settingsOf("late") != "" {
		t.Error("the tenant with no binding is not reported as forbidden")
	}
	create("tenant.yaml", "late", func(kind string) bool { return kind == "RoleBinding" })
	eventually(t, "the late tenant is served", func() bool { return settingsOf("late") != "" })

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "settings"}}
	must(t, admin.Update(ctx, secret))
	eventually(t, "the pods follow the Secret", func() bool { return settingsOf("shop") == secret.ResourceVersion })

	must(t, admin.Update(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}))
	eventually(t, "the tenant has left", func() bool { return !hasInformer("shop", func(error) bool { return true }) })
	var site Site
	must(t, admin.Get(ctx, client.ObjectKey{Namespace: "shop", Name: "web"}, &site))
	if len(site.Finalizers) > 0 || settingsOf("shop") != "" || settingsOf("late") == "" {
		t.Errorf("left finalizers %q and Deployment %q, and the other tenant has %q", site.Finalizers, settingsOf("shop"), settingsOf("late"))
	}
}

// This is how to test a reconciler with no cluster.
func TestOnlyTenantsThatStayAreServed(t *testing.T) {
	ctx := t.Context()
	backing := fake.NewClientBuilder().WithScheme(newScheme()).Build()
	for _, object := range slices.Concat(manifests(t, "tenant.yaml", "shop"), manifests(t, "tenant.yaml", "stranger")) {
		if object.GetName() == "stranger" {
			object.SetLabels(nil)
		}
		must(t, backing.Create(ctx, object))
	}
	scope, err := cache.NewFakeScope(backing, scopeOptions())
	must(t, err)
	must(t, scope.Watch(&Site{}, cache.Filter{}))
	must(t, scope.Watch(&appsv1.Deployment{}, cache.Where(client.HasLabels{siteLabel})))
	must(t, scope.References(&SiteList{}, &corev1.Secret{}, secretOfSite))

	isServed := func(namespace string) bool {
		key := client.ObjectKey{Namespace: namespace, Name: "web"}
		_, err := (&reconciler{scope.GetClient(), scope.IsLeaving}).Reconcile(ctx, ctrl.Request{NamespacedName: key})
		must(t, err)
		return backing.Get(ctx, key, &appsv1.Deployment{}) == nil
	}
	if !isServed("shop") || isServed("stranger") {
		t.Error("want a Deployment in the tenant's namespace only")
	}
	if scope.SetLeaving("shop"); isServed("shop") {
		t.Error("a tenant that leaves keeps its Deployment")
	}
}

// manifests returns the objects in a file, moved from the namespace shop to another.
func manifests(t *testing.T, file, namespace string) (objects []*unstructured.Unstructured) {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	for document := range strings.SplitSeq(strings.ReplaceAll(string(text), "shop", namespace), "\n---\n") {
		object := &unstructured.Unstructured{}
		must(t, yaml.Unmarshal([]byte(document), &object.Object))
		objects = append(objects, object)
	}
	return objects
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	check := func(context.Context) (bool, error) { return holds(), nil }
	if err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, 40*time.Second, true, check); err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
