package get

import (
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// An object is one that has been read. If it came as a row of a Table, it has only its type and metadata.
type object struct {
	*unstructured.Unstructured
	// columns and cells are those of its row, if it has one.
	columns []metav1.TableColumnDefinition
	cells   []any
}

// A decoder reads the answers to one query.
type decoder struct {
	kind    schema.GroupVersionKind
	columns []metav1.TableColumnDefinition // which only the first Table of a watch has
}

// objectsIn returns an object itself, or else those of a Table's rows.
func (d *decoder) objectsIn(answer *unstructured.Unstructured) ([]object, error) {
	if answer.GroupVersionKind() != metav1.SchemeGroupVersion.WithKind("Table") {
		return []object{{Unstructured: answer}}, nil
	}
	var table metav1.Table
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(answer.Object, &table); err != nil {
		return nil, fmt.Errorf("decoding a table: %w", err)
	}
	if len(table.ColumnDefinitions) > 0 {
		d.columns = table.ColumnDefinitions
	}
	objects := make([]object, len(table.Rows))
	for i, row := range table.Rows {
		objects[i] = object{&unstructured.Unstructured{}, d.columns, row.Cells}
		if err := objects[i].UnmarshalJSON(row.Object.Raw); err != nil {
			return nil, fmt.Errorf("decoding a row: %w", err)
		}
		objects[i].SetGroupVersionKind(d.kind)
	}
	return objects, nil
}

// askForTables makes every request of a client ask for Tables.
type askForTables struct{ next http.RoundTripper }

func (a askForTables) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Accept", v1alpha1.AcceptTables)
	return a.next.RoundTrip(r)
}
