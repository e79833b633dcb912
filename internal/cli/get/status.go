package get

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// summarize returns the STATUS cell for an object, which may be empty. The most common kinds have
// their own rules. For the rest it uses status.conditions, or else status.phase.
func summarize(object *unstructured.Unstructured) string {
	if object.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	o := jsonObject(object.Object)
	switch object.GroupVersionKind().GroupKind().String() {
	case "Pod":
		return summarizePod(o)
	case "Deployment.apps", "ReplicaSet.apps", "StatefulSet.apps", "ReplicationController":
		return fmt.Sprintf("%d/%d ready", o.number("status", "readyReplicas"), o.number("spec", "replicas"))
	case "DaemonSet.apps":
		return fmt.Sprintf("%d/%d ready", o.number("status", "numberReady"), o.number("status", "desiredNumberScheduled"))
	case "Secret", "ConfigMap":
		return count(int64(len(o.object("data"))+len(o.object("binaryData"))), "key")
	case "Service":
		return o.text("spec", "type") + " " + cmp.Or(o.text("spec", "clusterIP"), o.text("spec", "externalName"))
	case "Event", "Event.events.k8s.io":
		return o.text("reason") + ": " + cmp.Or(o.text("message"), o.text("note"))
	default:
		return cmp.Or(summarizeConditions(o), o.text("status", "phase"))
	}
}

func summarizePod(pod jsonObject) string {
	var ready, restarts int64
	var problem string
	for _, container := range pod.list("status", "initContainerStatuses") {
		if reason := container.text("state", "waiting", "reason"); reason != "" && reason != "PodInitializing" {
			problem = cmp.Or(problem, "Init:"+reason)
		}
	}
	for _, container := range pod.list("status", "containerStatuses") {
		if container["ready"] == true {
			ready++
		}
		restarts += container.number("restartCount")
		problem = cmp.Or(problem, container.text("state", "waiting", "reason"), container.text("state", "terminated", "reason"))
	}
	parts := []string{
		cmp.Or(pod.text("status", "reason"), problem, pod.text("status", "phase")),
		fmt.Sprintf("%d/%d ready", ready, len(pod.list("spec", "containers"))),
	}
	if restarts > 0 {
		parts = append(parts, count(restarts, "restart"))
	}
	return strings.Join(parts, ", ")
}

// summarizeConditions describes the first condition that is about the object as a whole, such as Ready.
func summarizeConditions(object jsonObject) string {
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

// A jsonObject is decoded JSON. Its methods return zero for a field that is absent or of another type.
type jsonObject map[string]any

func fieldAt[T any](o jsonObject, path []string) T {
	value, _, _ := unstructured.NestedFieldNoCopy(o, path...)
	typed, _ := value.(T)
	return typed
}

func (o jsonObject) text(path ...string) string       { return fieldAt[string](o, path) }
func (o jsonObject) number(path ...string) int64      { return fieldAt[int64](o, path) }
func (o jsonObject) object(path ...string) jsonObject { return fieldAt[map[string]any](o, path) }

func (o jsonObject) list(path ...string) []jsonObject {
	var objects []jsonObject
	for _, item := range fieldAt[[]any](o, path) {
		if item, ok := item.(map[string]any); ok {
			objects = append(objects, item)
		}
	}
	return objects
}
