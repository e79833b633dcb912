package view

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A TableFormat builds the Tables of a view, which the upstream cannot be asked for.
type TableFormat struct {
	Version  string // of meta.k8s.io
	Include  metav1.IncludeObjectPolicy
	Resource schema.GroupResource
}

var (
	nameColumn = metav1.TableColumnDefinition{Name: "Name", Type: "string", Format: "name", Description: "The name of the object."}
	ageColumn  = metav1.TableColumnDefinition{Name: "Age", Type: "string", Description: "The time since the object was created."}

	plainColumns = []metav1.TableColumnDefinition{nameColumn, ageColumn}
	podColumns   = []metav1.TableColumnDefinition{
		nameColumn,
		{Name: "Ready", Type: "string", Description: "How many of the pod's containers are ready."},
		{Name: "Status", Type: "string", Description: "The pod's phase, or what keeps it from running."},
		{Name: "Restarts", Type: "string", Description: "How often the pod's containers have been restarted."},
		ageColumn,
	}
)

// Encode returns the Table of some objects, all in JSON.
func (f TableFormat) Encode(meta metav1.ListMeta, objects ...[]byte) ([]byte, error) {
	table := metav1.Table{
		TypeMeta:          metav1.TypeMeta{Kind: "Table", APIVersion: metav1.GroupName + "/" + f.Version},
		ListMeta:          meta,
		ColumnDefinitions: plainColumns,
		Rows:              make([]metav1.TableRow, len(objects)),
	}
	if f.Resource == Pods {
		table.ColumnDefinitions = podColumns
	}
	for i, raw := range objects {
		var err error
		if table.Rows[i], err = f.row(raw); err != nil {
			return nil, err
		}
	}
	return json.Marshal(table)
}

func (f TableFormat) row(raw []byte) (row metav1.TableRow, err error) {
	var object metav1.PartialObjectMetadata
	if err := json.Unmarshal(raw, &object); err != nil {
		return row, err
	}
	row.Cells = []any{object.Name}
	if f.Resource == Pods {
		var pod corev1.Pod
		if err := json.Unmarshal(raw, &pod); err != nil {
			return row, err
		}
		ready, restarts := podCounts(&pod)
		row.Cells = append(row.Cells, ready, podStatus(&pod), restarts)
	}
	age := "<unknown>"
	if created := object.CreationTimestamp; !created.IsZero() {
		age = duration.HumanDuration(time.Since(created.Time))
	}
	row.Cells = append(row.Cells, age)

	switch f.Include {
	case metav1.IncludeNone:
	case metav1.IncludeObject:
		row.Object = runtime.RawExtension{Raw: raw}
	default:
		row.Object = runtime.RawExtension{Raw: wire.Format{Encoding: wire.JSON, Metadata: f.Version}.Event(watch.Added, raw).Object}
	}
	return row, nil
}

// podCounts counts the containers that run for the life of a pod: the regular ones and
// the sidecars. The restarts of other init containers count until they are all done.
func podCounts(pod *corev1.Pod) (ready, restarts string) {
	lasting := map[string]bool{}
	for _, c := range pod.Spec.Containers {
		lasting[c.Name] = true
	}
	for _, c := range pod.Spec.InitContainers {
		if isSidecar(c) {
			lasting[c.Name] = true
		}
	}
	initializing := pod.Status.Phase == corev1.PodPending && initTrouble(pod) != ""
	var readyCount, restartCount int32
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if lasting[status.Name] && status.Ready {
			readyCount++
		}
		if lasting[status.Name] || initializing {
			restartCount += status.RestartCount
		}
	}
	return fmt.Sprintf("%d/%d", readyCount, len(lasting)), fmt.Sprint(restartCount)
}

func isSidecar(c corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

func succeeded(status corev1.ContainerStatus) bool {
	return status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
}

// podStatus names the first thing that keeps a pod from running, or else its phase.
func podStatus(pod *corev1.Pod) string {
	phase := pod.Status.Phase
	if pod.DeletionTimestamp != nil && phase != corev1.PodSucceeded && phase != corev1.PodFailed {
		return "Terminating"
	}
	if trouble := initTrouble(pod); trouble != "" {
		return "Init:" + trouble
	}
	for _, status := range pod.Status.ContainerStatuses {
		if trouble := containerTrouble(status); trouble != "" && (!succeeded(status) || phase != corev1.PodRunning) {
			return trouble
		}
	}
	return cmp.Or(pod.Status.Reason, string(phase))
}

// initTrouble describes the first init container that is neither done nor a started sidecar.
func initTrouble(pod *corev1.Pod) string {
	for i, status := range pod.Status.InitContainerStatuses {
		started := i < len(pod.Spec.InitContainers) && isSidecar(pod.Spec.InitContainers[i]) && status.Started != nil && *status.Started
		if succeeded(status) || started {
			continue
		}
		if trouble := containerTrouble(status); trouble != "" && trouble != "PodInitializing" {
			return trouble
		}
		return fmt.Sprintf("%d/%d", i, len(pod.Spec.InitContainers))
	}
	return ""
}

func containerTrouble(status corev1.ContainerStatus) string {
	switch state := status.State; {
	case state.Waiting != nil:
		return state.Waiting.Reason
	case state.Terminated == nil:
		return ""
	case state.Terminated.Reason != "":
		return state.Terminated.Reason
	case state.Terminated.Signal != 0:
		return fmt.Sprintf("Signal:%d", state.Terminated.Signal)
	default:
		return fmt.Sprintf("ExitCode:%d", state.Terminated.ExitCode)
	}
}
