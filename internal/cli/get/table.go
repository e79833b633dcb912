package get

import (
	"bytes"
	"cmp"
	"fmt"
	"time"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/cli"
)

const columnGap = 3

// A table has the same columns for every kind, so that one stream can mix them.
// A column never narrows, and the one whose width varies most is the last.
type table struct {
	withEvents, withNamespaces bool

	widths []int // nil until the header is out
}

// A row has a cell for each column that a table can have.
type row struct{ event, namespace, name, age, status string }

// format returns the lines for events, after the header if they are the first.
func (t *table) format(events []event) []byte {
	var lines [][]string
	if t.widths == nil {
		lines = append(lines, t.cells(row{"EVENT", "NAMESPACE", "NAME", "AGE", "STATUS"}))
		// Leave room for the longest event and age, which seldom come first.
		t.widths = make([]int, len(lines[0]))
		if t.withEvents {
			t.widen(t.cells(row{event: string(watch.Modified), age: "9m59s"}))
		}
	}
	for _, event := range events {
		lines = append(lines, t.cells(rowOf(event)))
	}
	for _, cells := range lines {
		t.widen(cells)
	}

	var text []byte
	for _, cells := range lines {
		for i, cell := range cells[:len(cells)-1] {
			text = fmt.Appendf(text, "%-*s", t.widths[i]+columnGap, cell)
		}
		text = append(text, cells[len(cells)-1]...)
		text = append(bytes.TrimRight(text, " "), '\n')
	}
	return text
}

func (t *table) cells(r row) []string {
	var cells []string
	if t.withEvents {
		cells = append(cells, r.event)
	}
	if t.withNamespaces {
		cells = append(cells, r.namespace)
	}
	cells = append(cells, r.name, r.age, r.status)
	for i, cell := range cells {
		cells[i] = cli.Escape(cell)
	}
	return cells
}

func (t *table) widen(cells []string) {
	for i, cell := range cells {
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(cell))
	}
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
