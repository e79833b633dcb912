package collector

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

// deletionConditions returns the conditions that say why a namespace stays, with the types and
// reasons that kube-controller-manager uses. held names the resources that cannot be read, failure
// is a request that failed, and contents is what is left.
func deletionConditions(held, failure error, contents []collection) []corev1.NamespaceCondition {
	objects, finalizers := map[string]int{}, map[string]int{}
	for _, in := range contents {
		objects[in.resource.GroupResource().String()] = len(in.objects)
		for _, o := range in.objects {
			for _, finalizer := range o.Finalizers {
				finalizers[finalizer]++
			}
		}
	}
	conditions := []corev1.NamespaceCondition{
		{Type: corev1.NamespaceDeletionDiscoveryFailure, Status: corev1.ConditionFalse, Reason: "ResourcesDiscovered", Message: "Every namespaced resource can be read"},
		{Type: corev1.NamespaceDeletionGVParsingFailure, Status: corev1.ConditionFalse, Reason: "ParsedGroupVersions", Message: "Every API version is well formed"},
		{Type: corev1.NamespaceDeletionContentFailure, Status: corev1.ConditionFalse, Reason: "ContentDeleted", Message: "No request has failed"},
		{Type: corev1.NamespaceContentRemaining, Status: corev1.ConditionFalse, Reason: "ContentRemoved", Message: "No object was found"},
		{Type: corev1.NamespaceFinalizersRemaining, Status: corev1.ConditionFalse, Reason: "ContentHasNoFinalizers", Message: "No finalizer was found"},
	}
	raise := func(conditionType corev1.NamespaceConditionType, reason, message string) {
		conditions[indexOfCondition(conditions, conditionType)] = corev1.NamespaceCondition{Type: conditionType, Status: corev1.ConditionTrue, Reason: reason, Message: message}
	}
	if held != nil {
		raise(corev1.NamespaceDeletionDiscoveryFailure, "DiscoveryFailed", "The namespace is held: "+held.Error())
	}
	if failure != nil {
		raise(corev1.NamespaceDeletionContentFailure, "ContentDeletionFailed", "The namespace cannot be emptied: "+failure.Error())
	}
	if len(objects) > 0 {
		raise(corev1.NamespaceContentRemaining, "SomeResourcesRemain", "Waiting for objects to go: "+formatCounts(objects))
	}
	if len(finalizers) > 0 {
		raise(corev1.NamespaceFinalizersRemaining, "SomeFinalizersRemain", "Waiting for finalizers to be removed: "+formatCounts(finalizers))
	}
	return conditions
}

func formatCounts(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	return strings.Join(parts, ", ")
}

func indexOfCondition(conditions []corev1.NamespaceCondition, conditionType corev1.NamespaceConditionType) int {
	return slices.IndexFunc(conditions, func(c corev1.NamespaceCondition) bool { return c.Type == conditionType })
}

// mergeConditions returns current with the wanted conditions in it. A condition keeps its time for
// as long as it keeps its status, and those of other types stay as they are.
func mergeConditions(current, wanted []corev1.NamespaceCondition, now metav1.Time) []corev1.NamespaceCondition {
	merged := slices.Clone(current)
	for _, condition := range wanted {
		condition.LastTransitionTime = now
		i := indexOfCondition(merged, condition.Type)
		if i < 0 {
			merged = append(merged, condition)
			continue
		}
		if merged[i].Status == condition.Status {
			condition.LastTransitionTime = merged[i].LastTransitionTime
		}
		merged[i] = condition
	}
	return merged
}

// setConditions writes the conditions that have changed, and returns the namespace as it then is.
// They only inform, so a failure is logged and holds nothing up.
func (c *Collector) setConditions(ctx context.Context, namespace *corev1.Namespace, wanted []corev1.NamespaceCondition) *corev1.Namespace {
	merged := mergeConditions(namespace.Status.Conditions, wanted, metav1.Now())
	if slices.Equal(merged, namespace.Status.Conditions) {
		return namespace
	}
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"uid": namespace.UID, "resourceVersion": namespace.ResourceVersion},
		"status":   map[string]any{"conditions": merged},
	})
	var patched *corev1.Namespace
	if err == nil {
		patched, err = c.client.core.Namespaces().Patch(ctx, namespace.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: componentName}, "status")
	}
	if err == nil {
		return patched
	}
	if ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		klog.FromContext(ctx).Error(err, "Cannot set the conditions of a terminating namespace", "namespace", namespace.Name)
	}
	return namespace
}
