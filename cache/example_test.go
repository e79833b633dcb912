package cache_test

import (
	"context"
	"fmt"
	"log"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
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
