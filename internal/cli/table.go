package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"k8s.io/cli-runtime/pkg/printers"
)

// A Table prints rows in kubectl's columns, and escapes every cell. A column never becomes
// narrower, so rows that are flushed later line up with earlier ones unless they are wider.
type Table struct {
	out     io.Writer
	columns interface { // writes to aligned
		io.Writer
		Flush() error
	}
	aligned bytes.Buffer
}

// NewTable returns a Table with no rows. A header is a row like any other.
func NewTable(out io.Writer) *Table {
	t := &Table{out: out}
	t.columns = printers.GetNewTabWriter(&t.aligned)
	return t
}

// AddRow adds a row to those that the next Flush prints.
func (t *Table) AddRow(cells ...string) {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = Escape(cell)
	}
	fmt.Fprintln(t.columns, strings.Join(escaped, "\t"))
}

// Flush prints the rows that were added since the last Flush, in one write.
func (t *Table) Flush() error {
	defer t.aligned.Reset()
	if err := t.columns.Flush(); err != nil {
		return err
	}
	// A row whose last cell is empty would end in the padding of the cell before.
	var text []byte
	for line := range bytes.Lines(t.aligned.Bytes()) {
		text = append(append(text, bytes.TrimRight(line, " \n")...), '\n')
	}
	_, err := t.out.Write(text)
	return err
}
