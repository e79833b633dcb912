package cache_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/kubefan/kubefan/cache"
)

// startOffboarding runs a controller of one Secret. It reports whether the namespace is leaving at
// each reconcile, and asks for another until cleaned is set.
func startOffboarding(t *testing.T, timeout time.Duration, cleaned *atomic.Bool) (*operator, *cache.Scope, reconciler) {
	t.Helper()
	o := startOperator(t)
	o.put("a", "")
	scope, seen := o.scopeWith(cache.ScopeOptions{Name: "s", Namespaces: []string{o.namespace}, OffboardingTimeout: timeout}), make(reconciler, 1000)
	must(t, cache.ControllerManagedBy(scope).For(&corev1.Secret{}).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (result reconcile.Result, _ error) {
			err := scope.GetClient().Get(ctx, request.NamespacedName, &corev1.Secret{})
			leaving := scope.IsLeaving(request.Namespace)
			if err == nil && leaving && !cleaned.Load() {
				result.RequeueAfter = 100 * time.Millisecond
			}
			seen <- fmt.Sprintf("leaving=%t readable=%t", leaving, err == nil)
			return result, nil
		})))
	seen.await(o, "leaving=false readable=true")
	return o, scope, seen
}

func TestNamespaceStaysUntilItsObjectsAreCleanedUp(t *testing.T) {
	t.Parallel()
	var cleaned atomic.Bool
	o, scope, seen := startOffboarding(t, time.Hour, &cleaned)
	must(t, scope.RemoveNamespaces(o.namespace))
	seen.await(o, "leaving=true readable=true")
	must(t, scope.AddNamespaces(o.namespace))
	seen.await(o, "leaving=false readable=true")

	must(t, scope.RemoveNamespaces(o.namespace))
	must(t, scope.AddNamespaces()) // a change to the others does not bring it back
	seen.await(o, "leaving=true readable=true")
	seen.await(o, "leaving=true readable=true")
	cleaned.Store(true)
	seen.await(o, "leaving=true readable=false")
	o.wantInformers()
}

func TestNamespaceGoesAtTheTimeoutIfTheCleanUpNeverEnds(t *testing.T) {
	t.Parallel()
	o, scope, seen := startOffboarding(t, 200*time.Millisecond, new(atomic.Bool))
	must(t, scope.RemoveNamespaces(o.namespace))
	seen.await(o, "leaving=true readable=false")
	o.wantInformers()
}
