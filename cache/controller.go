package cache

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// A builtController lets the cache ask a controller to reconcile the objects of its For, for reasons
// other than a change to one. It is one of that controller's sources.
type builtController struct {
	objects *Watch
	queue   atomic.Pointer[requestQueue] // nil until the controller starts
}

// Start implements source.Source.
func (c *builtController) Start(_ context.Context, queue requestQueue) error {
	c.queue.Store(&queue)
	return nil
}

func (*builtController) String() string { return "kubefan cache: new kinds and leaving namespaces" }

// reconcileAll queues the objects in a namespace, or in all, and returns their keys. Before the
// controller starts it need not queue them, since the controller begins with every object.
func (c *builtController) reconcileAll(namespace string) []client.ObjectKey {
	keys := c.objects.selection.Keys(namespace)
	if queue := c.queue.Load(); queue != nil {
		for _, key := range keys {
			(*queue).Add(reconcile.Request{NamespacedName: key})
		}
	}
	return keys
}
