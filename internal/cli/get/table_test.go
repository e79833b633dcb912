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
