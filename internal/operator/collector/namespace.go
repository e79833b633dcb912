package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

var errNotEmpty = &retryError{cause: Pending, error: errors.New("what is left in it is terminating")}

// shouldEmpty reports whether o is a terminating namespace, and the collector has been told to
// delete those.
func (c *Collector) shouldEmpty(o *ownership.Object) bool {
	return c.deleteNamespaces && o.Terminating && o.Resource.GroupResource() == namespaces
}

// checkNamespaceHeld returns an error with the cause Held if a namespace cannot be finalized,
// because one of the unreadable resources may have objects in it.
func checkNamespaceHeld(unreadable []UnreadableResource) error {
	if unreadable = withoutClusterScoped(unreadable); len(unreadable) == 0 {
		return nil
	}
	return &retryError{cause: Held, error: fmt.Errorf("its finalizer %s stays until every namespaced resource can be read: %s", corev1.FinalizerKubernetes, summarize(unreadable))}
}

// finishNamespace deletes what is in a terminating namespace, and finalizes it once it is empty. It
// first waits for a catch-up, so that it knows of every resource that may have objects there. If
// the namespace has to stay, its conditions say why.
func (c *Collector) finishNamespace(ctx context.Context, o *ownership.Object) error {
	var resources []*catalog.Resource
	findResources := func() { resources = namespacedResources(c.observer.pool.Catalog().Served()) }
	held := c.afterCatchUp(o, ownership.Present, checkNamespaceHeld, findResources)
	if errors.Is(held, errAwaitingCatchUp) {
		return held
	}
	if held != nil {
		findResources() // the namespace stays, but what can be seen of its contents still goes
	}
	c.emptying.Store(o.Name, o.Key)
	var writeErr error
	for {
		contents, listErr := c.contentsOf(ctx, o.Name, resources)
		// Check, after listing the contents, that the namespace is still the same one. Otherwise
		// they might belong to a new namespace of the same name.
		namespace, err := c.awaitingFinalization(ctx, o)
		if namespace == nil {
			return err
		}
		// After a write has failed, the contents were listed only to report what is left.
		if writeErr == nil {
			var tried bool
			if tried, writeErr = c.removeContents(ctx, o.Name, resources, contents); tried {
				continue
			}
		}

		failure := cmp.Or(writeErr, listErr)
		obstacle := cmp.Or(held, failure)
		if obstacle == nil && len(contents) > 0 {
			obstacle = errNotEmpty
		}
		// A namespace that another finalizer keeps must not be left with outdated conditions.
		if obstacle != nil || len(namespace.Status.Conditions) > 0 {
			namespace = c.setConditions(ctx, namespace, deletionConditions(held, failure, contents))
		}
		if obstacle != nil {
			return obstacle
		}
		return c.finalize(ctx, namespace)
	}
}

// awaitingFinalization reads the namespace o. It returns nil unless that still exists, is
// terminating and has the finalizer "kubernetes".
func (c *Collector) awaitingFinalization(ctx context.Context, o *ownership.Object) (*corev1.Namespace, error) {
	list, err := c.client.core.Namespaces().List(ctx, byName(o.Name))
	if err != nil || len(list.Items) != 1 {
		return nil, err
	}
	namespace := &list.Items[0]
	if namespace.UID != o.UID || namespace.DeletionTimestamp == nil || !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
		return nil, nil
	}
	return namespace, nil
}

// removeContents deletes the objects that are not terminating yet. If there are none, it releases
// those that are protected and that no pod uses. It reports whether it tried a write.
func (c *Collector) removeContents(ctx context.Context, namespace string, resources []*catalog.Resource, contents []collection) (tried bool, err error) {
	if slices.ContainsFunc(contents, func(in collection) bool { return len(in.undeleted()) > 0 }) {
		return true, c.deleteContents(ctx, namespace, contents)
	}
	if len(contents) == 0 {
		return false, nil
	}
	return c.releaseUnused(ctx, namespace, resources)
}

// finalize removes the finalizer "kubernetes" from a namespace's spec, which lets the server remove
// the namespace.
func (c *Collector) finalize(ctx context.Context, namespace *corev1.Namespace) error {
	namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
	finalized, err := c.client.core.Namespaces().Finalize(ctx, namespace, metav1.UpdateOptions{FieldManager: componentName})
	if err == nil && slices.Contains(finalized.Spec.Finalizers, corev1.FinalizerKubernetes) {
		err = errNoEffect
	}
	if err != nil {
		return fmt.Errorf("cannot finalize it: %w", err)
	}
	c.writes.Add(1)
	c.applied[ownership.Release].Add(1)
	return nil
}
