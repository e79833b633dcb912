package get

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apimachinery/pkg/watch"
)

func objectFrom(t *testing.T, fields string) object {
	t.Helper()
	o := object{Unstructured: &unstructured.Unstructured{}}
	if err := yaml.Unmarshal([]byte("{"+fields+"}"), &o.Object); err != nil {
		t.Fatal(err)
	}
	return o
}

func TestEachKindHasTheServersColumnsAndLaterRowsLineUpWithItsFirst(t *testing.T) {
	widgets := decoder{kind: schema.GroupVersionKind{Group: "a.io", Version: "v1", Kind: "Widget"}}
	widget := func(columns, name, cells string) object {
		t.Helper()
		rows, err := widgets.objectsIn(objectFrom(t, `apiVersion: meta.k8s.io/v1, kind: Table, columnDefinitions: `+columns+
			`, rows: [{cells: `+cells+`, object: {kind: PartialObjectMetadata, metadata: {namespace: a, name: `+name+`}}}]`).Unstructured)
		if err != nil {
			t.Fatal(err)
		}
		return rows[0]
	}
	first := widget(`[{name: Name, format: name}, {name: Detail, priority: 1}, {name: Size}, {name: Phase}]`, "first", `[first, x, 10, "Up\n\t"]`)
	later := widget(`null`, "w", `[w, x, null, Down]`)
	reordered := widget(`[{name: Phase}, {name: Name, format: name}]`, "w", `[Gone, w]`)
	node := objectFrom(t, `apiVersion: v1, kind: Node, metadata: {name: n1}`) // from a server with no Tables

	var out strings.Builder
	p, err := newPrinter(Options{Out: &out}, true, true)
	for _, events := range [][]event{{{watch.Added, first}, {watch.Added, node}, {watch.Added, later}}, {{watch.Modified, node}}, {{watch.Deleted, reordered}}} {
		err = errors.Join(err, p.printEach(events))
	}

	got := "\n" + out.String()
	want := `
EVENT      NAMESPACE   NAME                SIZE   PHASE
ADDED      a           widget.a.io/first   10     Up\n\t
ADDED      a           widget.a.io/w              Down

EVENT      NAME      AGE
ADDED      node/n1   <unknown>
MODIFIED   node/n1   <unknown>
DELETED    a           widget.a.io/w              Gone
`
	if got != want || err != nil {
		t.Errorf("printed%swant%s(%v)", got, want, err)
	}
}
