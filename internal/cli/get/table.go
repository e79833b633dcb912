package get

import (
	"fmt"
	"io"
	"slices"
	"strings"

	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/cli"
)

// tables print the server's rows, with a header and widths for each kind.
type tables struct {
	out                              io.Writer
	withEvents, withNamespaces, wide bool
	byKind                           map[schema.GroupKind]*table
}

type table struct {
	out     *cli.Table
	columns []string // the names of those that are printed
}

// plainColumns are those of an object that came with no row.
var plainColumns = []metav1.TableColumnDefinition{{Name: "Name", Format: "name"}, {Name: "Age"}}

// print prints a row for each event, and those of one kind together.
func (t *tables) print(events []event) error {
	for len(events) > 0 {
		first := events[0].object
		into, err := t.tableFor(first)
		if err != nil {
			return err
		}
		events = slices.DeleteFunc(events, func(e event) bool {
			sameKind := e.object.GroupVersionKind() == first.GroupVersionKind()
			if sameKind {
				into.out.AddRow(t.leading(string(e.change), e.object.GetNamespace(), cellsOf(e.object, into.columns))...)
			}
			return sameKind
		})
		if err := into.out.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// tableFor begins the table of an object's kind, unless that has been done.
func (t *tables) tableFor(o object) (*table, error) {
	kind := o.GroupVersionKind().GroupKind()
	if begun := t.byKind[kind]; begun != nil {
		return begun, nil
	}
	if len(t.byKind) > 0 {
		if _, err := fmt.Fprintln(t.out); err != nil {
			return nil, err
		}
	}
	added := &table{out: cli.NewTable(t.out)}
	t.byKind[kind] = added

	var header []string
	columns, _ := rowOf(o)
	for _, column := range columns {
		if column.Priority == 0 || t.wide {
			added.columns, header = append(added.columns, column.Name), append(header, strings.ToUpper(column.Name))
		}
	}
	var namespace string
	if o.GetNamespace() != "" {
		namespace = "NAMESPACE"
	}
	// Leave room for the longest event, which the first rows of a watch seldom have.
	added.out.AddRow(t.leading(fmt.Sprintf("%-*s", len(watch.Modified), "EVENT"), namespace, header)...)
	return added, nil
}

// leading puts the columns that are not the server's before those that are.
func (t *tables) leading(event, namespace string, cells []string) []string {
	if t.withNamespaces && namespace != "" {
		cells = slices.Insert(cells, 0, namespace)
	}
	if t.withEvents {
		cells = slices.Insert(cells, 0, event)
	}
	return cells
}

func rowOf(o object) ([]metav1.TableColumnDefinition, []any) {
	if o.columns == nil {
		return plainColumns, []any{o.GetName(), metatable.ConvertToHumanReadableDateType(o.GetCreationTimestamp())}
	}
	return o.columns, o.cells
}

// cellsOf finds cells by the names of their columns, since a definition can change during a watch.
func cellsOf(o object, wanted []string) []string {
	texts := make([]string, len(wanted))
	columns, cells := rowOf(o)
	for i, column := range columns[:min(len(columns), len(cells))] {
		switch at := slices.Index(wanted, column.Name); {
		case at < 0 || cells[i] == nil:
		case column.Format == "name":
			texts[at] = nameOf(o.Unstructured)
		default:
			texts[at] = fmt.Sprint(cells[i])
		}
	}
	return texts
}
