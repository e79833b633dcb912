package get

import (
	"cmp"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/cli"
)

// A table has the same columns for every kind, so that one stream can mix them. STATUS is
// the last, since its width varies most.
type table struct {
	out                        *cli.Table
	withEvents, withNamespaces bool
	hasHeader                  bool
}

// A row has a cell for each column that a table can have.
type row struct{ event, namespace, name, age, status string }

// print prints a row for each event, after the header if they are the first.
func (t *table) print(events []event) error {
	if !t.hasHeader {
		t.hasHeader = true
		t.add(t.header())
	}
	for _, event := range events {
		t.add(rowOf(event))
	}
	return t.out.Flush()
}

func (t *table) header() row {
	header := row{"EVENT", "NAMESPACE", "NAME", "AGE", "STATUS"}
	if t.withEvents {
		// Leave room for the longest event and age, which the first rows of a watch seldom have.
		header.event = fmt.Sprintf("%-*s", len(watch.Modified), header.event)
		header.age = fmt.Sprintf("%-*s", len("9m59s"), header.age)
	}
	return header
}

func (t *table) add(r row) {
	var cells []string
	if t.withEvents {
		cells = append(cells, r.event)
	}
	if t.withNamespaces {
		cells = append(cells, r.namespace)
	}
	t.out.AddRow(append(cells, r.name, r.age, r.status)...)
}

func rowOf(e event) row {
	r := row{event: string(e.change), namespace: cmp.Or(e.object.GetNamespace(), "-"), name: nameOf(e.object), age: "-"}
	if created := e.object.GetCreationTimestamp(); !created.IsZero() {
		r.age = duration.HumanDuration(max(0, time.Since(created.Time)))
	}
	if e.change != watch.Deleted {
		r.status = summarize(e.object)
	}
	return r
}
