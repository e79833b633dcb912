package cache_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/cache"
)

// This controller reconciles some Deployments in the namespaces of one team, and caches only the
// Secrets that it needs.
func Example() {
	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{NewCache: cache.New, NewClient: cache.NewClient})
	if err != nil {
		log.Fatal(err)
	}
	scope, err := cache.NewScope(mgr, cache.ScopeOptions{Name: "web", NamespaceSelector: labels.Set{"team": "web"}.AsSelector()})
	if err != nil {
		log.Fatal(err)
	}

	err = cache.ControllerManagedBy(scope).
		For(&appsv1.Deployment{}).Where(client.MatchingLabels{"tier": "web"}).
		Owns(&corev1.Secret{}).Where(client.HasLabels{"example.com/site"}).Or(client.MatchingFields{"type": "kubernetes.io/tls"}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			var deployment appsv1.Deployment
			if err := scope.GetClient().Get(ctx, request.NamespacedName, &deployment, cache.OnlyWatched); err != nil {
				return reconcile.Result{}, client.IgnoreNotFound(err)
			}
			// The filter covers this list, so it comes from memory.
			var secrets corev1.SecretList
			err := scope.GetClient().List(ctx, &secrets, client.InNamespace(request.Namespace), client.MatchingLabels{"example.com/site": request.Name})
			fmt.Println(request, "has", len(secrets.Items), "Secrets")
			return reconcile.Result{}, err
		}))
	if err != nil {
		log.Fatal(err)
	}
	if err := mgr.Start(ctrl.SetupSignalHandler()); err != nil {
		log.Fatal(err)
	}
}

// This controller follows the Secrets that each ServiceAccount names, and holds no others.
func ExampleBuilder_References() {
	var scope *cache.Scope // from NewScope
	var reconciler reconcile.Reconciler

	pullSecrets := cache.ByName(func(account *corev1.ServiceAccount) (names []string) {
		for _, reference := range account.ImagePullSecrets {
			names = append(names, reference.Name)
		}
		return names
	})
	err := cache.ControllerManagedBy(scope).For(&corev1.ServiceAccount{}).References(&corev1.Secret{}, pullSecrets).Complete(reconciler)
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNothing() {
	filter := cache.Nothing()
	fmt.Println(filter)
	for _, name := range []string{"tls", "token"} {
		filter = filter.Or(client.MatchingFields{"metadata.name": name})
	}
	fmt.Println(filter)
	fmt.Println(filter.Matches(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "tls"}}))
	// Output:
	// nothing
	// (fields metadata.name=tls) or (fields metadata.name=token)
	// true <nil>
}

func ExampleFakeScope() {
	unlabelled := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "tls"}}
	scope, err := cache.NewFakeScope(fake.NewClientBuilder().WithObjects(unlabelled).Build(), cache.ScopeOptions{Name: "sites"})
	if err != nil {
		log.Fatal(err)
	}
	if err := scope.Watch(&corev1.Secret{}, cache.Where(client.HasLabels{"example.com/site"})); err != nil {
		log.Fatal(err)
	}

	ctx, key := context.Background(), client.ObjectKeyFromObject(unlabelled)
	fmt.Println(scope.GetClient().Get(ctx, key, &corev1.Secret{}))
	fmt.Println(scope.GetClient().Get(ctx, key, &corev1.Secret{}, cache.OnlyWatched))
	// Output:
	// <nil>
	// Secret "tls" not found
}
