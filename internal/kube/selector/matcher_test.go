package selector_test

import (
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

type widget struct {
	metav1.PartialObjectMetadata `json:",inline"`

	Spec *widgetSpec `json:"spec,omitempty"`
}

type widgetSpec struct {
	Color string `json:"color,omitempty"`
	Size  *int64 `json:"size,omitempty"`
	Shiny bool   `json:"shiny,omitempty"`
}

func TestMatcherReadsFieldsOfTypedAndUnstructuredObjects(t *testing.T) {
	builtIn := func(resource string) *selector.Schema { return selector.BuiltIn(schema.ParseGroupResource(resource)) }
	widgets := selector.Custom(true, []string{".spec.color", ".spec.size"})
	pod := &corev1.Pod{
		Spec:   corev1.PodSpec{NodeName: "n1", HostNetwork: true},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "192.0.2.1"}}},
	}
	for _, c := range []struct {
		schema *selector.Schema
		object runtime.Object
		fields string
		want   bool
	}{
		{builtIn("pods"), pod, "spec.nodeName=n1,spec.host=n1,spec.hostNetwork=true,status.phase=Running,status.podIP=192.0.2.1", true},
		{builtIn("pods"), pod, "spec.nodeName!=n1", false},
		{builtIn("pods"), &corev1.Pod{}, "spec.nodeName=,spec.hostNetwork=false,status.podIP=", true},
		{builtIn("jobs.batch"), &batchv1.Job{}, "status.successful=0", true},
		{builtIn("jobs.batch"), &batchv1.Job{Status: batchv1.JobStatus{Succeeded: 3}}, "status.successful=3", true},
		{widgets, &widget{}, "spec.color=,spec.size=", true},
		{widgets, &widget{Spec: &widgetSpec{Color: "red", Size: new(int64(0))}}, "spec.color=red,spec.size=0", true},
	} {
		for _, object := range []runtime.Object{c.object, &unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(c.object))}} {
			matches, exact := c.schema.Matcher(parseRequest("", "", c.fields).filter(), object)
			if got := matches(object.(metav1.Object), object); got != c.want || !exact {
				t.Errorf("%s on a %T: matches %v, exact %v; want %v, exactly", c.fields, object, got, exact, c.want)
			}
		}
	}
}

func TestMatcherAdmitsWhatItCannotTell(t *testing.T) {
	widgets := selector.Custom(true, []string{".spec.color", ".spec.shiny", ".spec.newer"})
	for _, c := range []struct {
		why, fields string
		example     runtime.Object
	}{
		{"the schema lacks it", "spec.size=1", &widget{}},
		{"the Go type lacks it", "spec.newer=x", &widget{}},
		{"false and absent look alike", "spec.shiny=false", &widget{}},
		{"there is only metadata", "spec.color=red", nil},
	} {
		matches, exact := widgets.Matcher(parseRequest("", "", c.fields).filter(), c.example)
		if o := (&widget{}); exact || !matches(o, o) {
			t.Errorf("%s is applied, although %s", c.fields, c.why)
		}
	}
}
