package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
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

// finishNamespace deletes what is in a terminating namespace, and finalizes it once it is empty. It
// first waits for a catch-up, so that it knows of every resource that may have objects there.
func (c *Collector) finishNamespace(ctx context.Context, o *ownership.Object) error {
	var resources []*catalog.Resource
	err := c.afterCatchUp(o, ownership.Present, string(corev1.FinalizerKubernetes), func() {
		resources = preferred(c.observer.pool.Catalog().Served(), "delete", "list")
	})
	if err != nil {
		return err
	}
	c.emptying.Store(o.Name, o.Key)
	for {
		contents, err := c.contentsOf(ctx, o.Name, resources)
		if err != nil {
			return err
		}
		// Check, after listing the contents, that the namespace is still the same one. Otherwise
		// they might belong to a new namespace of the same name.
		list, err := c.client.core.Namespaces().List(ctx, byName(o.Name))
		if err != nil {
			return err
		}
		if len(list.Items) != 1 || list.Items[0].UID != o.UID || list.Items[0].DeletionTimestamp == nil ||
			!slices.Contains(list.Items[0].Spec.Finalizers, corev1.FinalizerKubernetes) {
			return nil
		}
		if len(contents) == 0 {
			return c.finalize(ctx, &list.Items[0])
		}
		if contents = slices.DeleteFunc(contents, func(o *ownership.Object) bool { return o.Terminating }); len(contents) == 0 {
			return errNotEmpty
		}
		if err := c.deleteAll(ctx, contents); err != nil {
			return err
		}
	}
}

// contentsOf lists the objects in a namespace that are to be deleted next: the pods while there are
// any, and then everything else. As in Kubernetes, pods go before the network policies and secrets
// that they rely on.
func (c *Collector) contentsOf(ctx context.Context, namespace string, resources []*catalog.Resource) ([]*ownership.Object, error) {
	for _, wantPods := range []bool{true, false} {
		found := make([][]*ownership.Object, len(resources))
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(c.queue.workers)
		for i, r := range resources {
			if !r.Namespaced || (r.GroupResource() == pods) != wantPods {
				continue
			}
			group.Go(func() error {
				list, err := c.client.in(r, namespace).List(ctx, metav1.ListOptions{})
				if err != nil {
					return fmt.Errorf("cannot list its %s: %w", r.GroupResource(), err)
				}
				for j := range list.Items {
					found[i] = append(found[i], ownership.NewObject(r, &list.Items[j]))
				}
				return nil
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		if contents := slices.Concat(found...); len(contents) > 0 {
			return contents, nil
		}
	}
	return nil, nil
}

func (c *Collector) deleteAll(ctx context.Context, contents []*ownership.Object) error {
	action := &ownership.Action{Verb: ownership.Delete, Policy: metav1.DeletePropagationBackground, Reason: "its namespace is terminating"}
	var group errgroup.Group
	group.SetLimit(c.queue.workers)
	for _, o := range contents {
		group.Go(func() error {
			if err := c.apply(ctx, o, action); err != nil {
				return fmt.Errorf("%s: %w", o, err)
			}
			return nil
		})
	}
	return group.Wait()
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
