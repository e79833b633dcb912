package get

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// summarize says in a few words how an object is doing, or nothing. It knows the
// most common kinds, and for the rest the API's conventions.
func summarize(object *unstructured.Unstructured) string {
	if object.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	o := tree(object.Object)
	switch object.GroupVersionKind().GroupKind().String() {
	case "Pod":
		return summarizePod(o)
	case "Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "ReplicationController":
		return fmt.Sprintf("%d/%d ready", o.number("status", "readyReplicas"), o.number("spec", "replicas"))
	case "DaemonSet.apps":
		return fmt.Sprintf("%d/%d ready", o.number("status", "numberReady"), o.number("status", "desiredNumberScheduled"))
	case "Secret", "ConfigMap":
		return count(int64(len(o.subtree("data"))+len(o.subtree("binaryData"))), "key")
	case "Service":
		return o.text("spec", "type") + " " + cmp.Or(o.text("spec", "clusterIP"), o.text("spec", "externalName"))
	case "Event", "Event.events.k8s.io":
		return o.text("reason") + ": " + cmp.Or(o.text("message"), o.text("note"))
	default:
		return cmp.Or(summarizeConditions(o), o.text("status", "phase"))
	}
}

func summarizePod(pod tree) string {
	var ready, restarts int64
	var trouble string
	for _, container := range pod.list("status", "initContainerStatuses") {
		if reason := container.text("state", "waiting", "reason"); reason != "" && reason != "PodInitializing" {
			trouble = cmp.Or(trouble, "Init:"+reason)
		}
	}
	for _, container := range pod.list("status", "containerStatuses") {
		if container["ready"] == true {
			ready++
		}
		restarts += container.number("restartCount")
		trouble = cmp.Or(trouble, container.text("state", "waiting", "reason"), container.text("state", "terminated", "reason"))
	}
	parts := []string{
		cmp.Or(pod.text("status", "reason"), trouble, pod.text("status", "phase")),
		fmt.Sprintf("%d/%d ready", ready, len(pod.list("spec", "containers"))),
	}
	if restarts > 0 {
		parts = append(parts, count(restarts, "restart"))
	}
	return strings.Join(parts, ", ")
}

// summarizeConditions reports the first condition that speaks for the whole object.
func summarizeConditions(object tree) string {
	for _, condition := range object.list("status", "conditions") {
		name, holds := condition.text("type"), condition.text("status") == "True"
		switch {
		case slices.Contains([]string{"Complete", "Failed"}, name) && holds:
			return name
		case !slices.Contains([]string{"Ready", "Available", "Established"}, name):
		case holds:
			return name
		default:
			return strings.TrimSuffix("Not"+name+": "+condition.text("reason"), ": ")
		}
	}
	return ""
}

func count(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// A tree is decoded JSON in which whatever is absent, or of another type, reads as zero.
type tree map[string]any

func at[T any](t tree, path []string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(t, path...)
	typed, _ := value.(T)
	return typed
}

func (t tree) text(path ...string) string  { return at[string](t, path) }
func (t tree) number(path ...string) int64 { return at[int64](t, path) }
func (t tree) subtree(path ...string) tree { return at[map[string]any](t, path) }

func (t tree) list(path ...string) []tree {
	var trees []tree
	for _, item := range at[[]any](t, path) {
		if item, ok := item.(map[string]any); ok {
			trees = append(trees, item)
		}
	}
	return trees
}
