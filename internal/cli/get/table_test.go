package get

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/cli"
)

func objectFrom(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestLaterRowsLineUpWithTheFirst(t *testing.T) {
	node := objectFrom(t, `apiVersion: v1, kind: Node, metadata: {name: n1}`)
	widget := objectFrom(t, `apiVersion: a.io/v1, kind: Widget, metadata: {name: w, namespace: a}, status: {phase: "Up\n\t"}`)
	var out strings.Builder
	table := &table{out: cli.NewTable(&out), withEvents: true, withNamespaces: true}
	for _, events := range [][]event{{{watch.Added, node}, {watch.Added, widget}}, {{watch.Modified, node}}, {{watch.Deleted, widget}}} {
		if err := table.print(events); err != nil {
			t.Fatal(err)
		}
	}

	got := "\n" + out.String()
	want := `
EVENT      NAMESPACE   NAME            AGE     STATUS
ADDED      -           node/n1         -
ADDED      a           widget.a.io/w   -       Up\n\t
MODIFIED   -           node/n1         -
DELETED    a           widget.a.io/w   -
`
	if got != want {
		t.Errorf("printed%swant%s", got, want)
	}
}

func TestStatusSummarizesAnyKind(t *testing.T) {
	const pod = `apiVersion: v1, kind: Pod, spec: {containers: [{}, {}]}, `
	for _, test := range []struct{ object, want string }{
		{pod + `status: {phase: Pending}`, "Pending, 0/2 ready"},
		{pod + `status: {phase: Failed, reason: Evicted}`, "Evicted, 0/2 ready"},
		{pod + `status: {initContainerStatuses: [{state: {waiting: {reason: ErrImagePull}}}]}`, "Init:ErrImagePull, 0/2 ready"},
		{
			pod + `status: {phase: Running, containerStatuses: [{ready: true}, {restartCount: 3, state: {waiting: {reason: CrashLoopBackOff}}}]}`,
			"CrashLoopBackOff, 1/2 ready, 3 restarts",
		},
		{pod + `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`, "Terminating"},
		{`apiVersion: apps/v1, kind: Deployment, spec: {replicas: 3}, status: {readyReplicas: 2}`, "2/3 ready"},
		{`apiVersion: apps/v1, kind: DaemonSet, status: {desiredNumberScheduled: 4}`, "0/4 ready"},
		{`apiVersion: v1, kind: Secret, data: {password: eA==}`, "1 key"},
		{`apiVersion: v1, kind: Service, spec: {type: ClusterIP, clusterIP: None}`, "ClusterIP None"},
		{`apiVersion: v1, kind: Event, reason: Pulled, message: done`, "Pulled: done"},
		{`apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Failed, status: "False"}, {type: Complete, status: "True"}]}`, "Complete"},
		{`apiVersion: v1, kind: Node, status: {conditions: [{type: DiskPressure}, {type: Ready, status: Unknown, reason: Lost}]}`, "NotReady: Lost"},
		{`apiVersion: a.io/v1, kind: Pod, status: {conditions: [{type: Ready, status: "True"}]}`, "Ready"},
		{`apiVersion: a.io/v1, kind: Odd, status: {conditions: [1, {type: []}], phase: {}}`, ""},
	} {
		if got := summarize(objectFrom(t, test.object)); got != test.want {
			t.Errorf("{%s} is %q, want %q", test.object, got, test.want)
		}
	}
}
