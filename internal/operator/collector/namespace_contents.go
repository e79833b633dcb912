package collector

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// minCollectionDelete is the number of objects from which they are deleted with one request. Fewer
// are deleted one by one, which costs little and lets each delete name a UID.
const minCollectionDelete = 10

// A collection is the objects of one resource in a namespace, as one list returned them.
type collection struct {
	resource        *catalog.Resource
	resourceVersion string
	objects         []*ownership.Object
}

// undeleted returns the objects that are not terminating.
func (in collection) undeleted() []*ownership.Object {
	return slices.DeleteFunc(slices.Clone(in.objects), func(o *ownership.Object) bool { return o.Terminating })
}

// namespacedResources returns the resources through which to empty a namespace, sorted by name. It
// leaves out events.k8s.io, which serves the same objects as the core group's events.
func namespacedResources(served []*catalog.Resource) []*catalog.Resource {
	resources := slices.DeleteFunc(preferred(served, "delete", "list"), func(r *catalog.Resource) bool {
		return !r.Namespaced || isEvents(r) && r.Group != ""
	})
	slices.SortFunc(resources, func(a, b *catalog.Resource) int { return cmp.Compare(a.String(), b.String()) })
	return resources
}

// contentsOf lists the objects in a namespace that are to be deleted next: the pods while there are
// any, and then everything else. As in Kubernetes, pods go before the network policies and secrets
// that they rely on.
//
// No collection in the result is empty. If some lists fail, it returns the others with the error.
func (c *Collector) contentsOf(ctx context.Context, namespace string, resources []*catalog.Resource) ([]collection, error) {
	for _, wantPods := range []bool{true, false} {
		found := make([]collection, len(resources))
		err := c.inParallel(len(resources), func(i int) error {
			r := resources[i]
			if (r.GroupResource() == pods) != wantPods {
				return nil
			}
			list, err := c.client.in(r, namespace).List(ctx, metav1.ListOptions{})
			if err != nil {
				return fmt.Errorf("cannot list its %s: %w", r.GroupResource(), err)
			}
			found[i] = collection{resource: r, resourceVersion: list.ResourceVersion}
			for j := range list.Items {
				found[i].objects = append(found[i].objects, ownership.NewObject(r, &list.Items[j]))
			}
			return nil
		})
		if found = slices.DeleteFunc(found, func(in collection) bool { return len(in.objects) == 0 }); len(found) > 0 || err != nil {
			return found, err
		}
	}
	return nil, nil
}

// deleteContents deletes the objects that are not terminating yet. A failure stops no other delete.
func (c *Collector) deleteContents(ctx context.Context, namespace string, contents []collection) error {
	left := make([][]*ownership.Object, len(contents))
	collectionErr := c.inParallel(len(contents), func(i int) (err error) {
		left[i], err = c.deleteCollection(ctx, namespace, contents[i])
		return err
	})
	action := &ownership.Action{Verb: ownership.Delete, Policy: metav1.DeletePropagationBackground, Reason: "its namespace is terminating"}
	objects := slices.Concat(left...)
	return cmp.Or(collectionErr, c.inParallel(len(objects), func(i int) error {
		if err := c.apply(ctx, objects[i], action); err != nil {
			return fmt.Errorf("%s: %w", objects[i], err)
		}
		return nil
	}))
}

// deleteCollection deletes a large collection with one request. It returns the objects that have to
// be deleted one by one instead.
func (c *Collector) deleteCollection(ctx context.Context, namespace string, in collection) (left []*ownership.Object, err error) {
	objects := in.undeleted()
	if len(objects) < minCollectionDelete || in.resourceVersion == "" || !in.resource.Supports("deletecollection") {
		return objects, nil
	}
	// The request cannot name the namespace's UID. Have the server take the names from the revision
	// that was listed, so that it spares the other objects of a new namespace of the same name.
	err = c.client.in(in.resource, namespace).DeleteCollection(ctx,
		metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)},
		metav1.ListOptions{ResourceVersion: in.resourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
	log := klog.FromContext(ctx).V(2).WithValues("resource", in.resource.GroupResource(), "namespace", namespace)
	switch {
	case err == nil:
		c.writes.Add(1)
		c.applied[ownership.Delete].Add(uint64(len(objects)))
		log.Info("Deleted a collection", "objects", len(objects), "reason", "its namespace is terminating")
		return nil, nil
	case apierrors.IsTimeout(err) || errors.Is(err, context.DeadlineExceeded):
		// The server has probably deleted a part, and the next attempt goes on from there.
		return nil, fmt.Errorf("cannot delete its %s: %w", in.resource.GroupResource(), err)
	default:
		// The role may lack the verb, or admission may have refused one object, at which the server
		// gives up on the rest.
		log.Info("Cannot delete a collection, so deleting its objects one by one", "err", err)
		return objects, nil
	}
}

// inParallel calls do for each index below n, whether or not some calls fail. It returns the error
// with the lowest index, so that the same failures always give the same message.
func (c *Collector) inParallel(n int, do func(i int) error) error {
	errs := make([]error, n)
	var group errgroup.Group
	group.SetLimit(c.queue.workers)
	for i := range n {
		group.Go(func() error {
			errs[i] = do(i)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return cmp.Or(errs...)
}
