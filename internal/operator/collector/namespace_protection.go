package collector

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// A protection is a finalizer that keeps an object while a pod uses it. kube-apiserver adds it to
// every new object of a resource, and only kube-controller-manager would otherwise remove it.
type protection struct {
	finalizer string
	uses      func(*corev1.Pod, metav1.Object) bool
}

// protections has those of the namespaced resources.
var protections = map[schema.GroupResource]protection{
	{Resource: "persistentvolumeclaims"}:                {"kubernetes.io/pvc-protection", usesClaim},
	{Group: "scheduling.k8s.io", Resource: "podgroups"}: {"scheduling.k8s.io/podgroup-protection", usesPodGroup},
}

// releaseUnused removes the protection from the terminating objects in a namespace that no pod uses,
// and reports whether it tried a write. Every pod there must be terminating, so that none can still
// be bound to a node.
func (c *Collector) releaseUnused(ctx context.Context, namespace string, resources []*catalog.Resource) (tried bool, err error) {
	for _, r := range resources {
		p, ok := protections[r.GroupResource()]
		if !ok {
			continue
		}
		unused, listErr := c.unused(ctx, namespace, r, p)
		tried = tried || len(unused) > 0
		err = cmp.Or(err, listErr, c.inParallel(len(unused), func(i int) error {
			o := ownership.NewObject(r, &unused[i])
			kept := slices.DeleteFunc(slices.Clone(o.Finalizers), func(f string) bool { return f == p.finalizer })
			if err := c.apply(ctx, o, &ownership.Action{Verb: ownership.Release, Finalizers: kept, Reason: "no pod uses it"}); err != nil {
				return fmt.Errorf("%s: %w", o, err)
			}
			return nil
		}))
	}
	return tried, err
}

// unused lists the terminating objects of r that have the protection p and no longer need it.
func (c *Collector) unused(ctx context.Context, namespace string, r *catalog.Resource, p protection) ([]metav1.PartialObjectMetadata, error) {
	list, err := c.client.in(r, namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list its %s: %w", r.GroupResource(), err)
	}
	protected := slices.DeleteFunc(list.Items, func(o metav1.PartialObjectMetadata) bool {
		return o.DeletionTimestamp == nil || !slices.Contains(o.Finalizers, p.finalizer)
	})
	if len(protected) == 0 {
		return nil, nil
	}
	users, err := c.client.core.Pods(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("cannot list its %s: %w", pods, err)
	}
	return slices.DeleteFunc(protected, func(o metav1.PartialObjectMetadata) bool {
		return slices.ContainsFunc(users.Items, func(pod corev1.Pod) bool { return p.uses(&pod, &o) })
	}), nil
}

// usesClaim reports whether a pod keeps a claim from going, by Kubernetes' rules. A pod that is on
// no node has mounted nothing. One that its kubelet has finished with lets go of its ephemeral
// claims, since it may be waiting for them as their owner.
func usesClaim(pod *corev1.Pod, claim metav1.Object) bool {
	if pod.Spec.NodeName == "" {
		return false
	}
	grace := pod.DeletionGracePeriodSeconds
	stopped := pod.DeletionTimestamp != nil && grace != nil && *grace == 0
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		if volume.Ephemeral != nil {
			return !stopped && claim.GetName() == pod.Name+"-"+volume.Name && metav1.IsControlledBy(claim, pod)
		}
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim.GetName()
	})
}

// usesPodGroup reports whether a pod belongs to a PodGroup and has not run to its end.
func usesPodGroup(pod *corev1.Pod, group metav1.Object) bool {
	in := pod.Spec.SchedulingGroup
	return in != nil && in.PodGroupName != nil && *in.PodGroupName == group.GetName() &&
		pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed
}
