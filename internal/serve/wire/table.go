package wire

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TableKind is the kind of a Table.
const TableKind = "Table"

// A Table is a metav1.Table whose columns and cells stay as the upstream wrote them.
type Table struct {
	metav1.TypeMeta `json:",inline"`
	Meta            metav1.ListMeta `json:"metadata"`
	// Columns are null in all but the first Table of a watch.
	Columns json.RawMessage `json:"columnDefinitions"`
	// Rows each hold a TableRow.
	Rows []json.RawMessage `json:"rows"`
}

// A TableRow is a row of a Table.
type TableRow struct {
	Cells      json.RawMessage `json:"cells"`
	Conditions json.RawMessage `json:"conditions,omitempty"`
	Object     json.RawMessage `json:"object"`
}

// Encode requires that the parts of the row are valid JSON.
func (r TableRow) Encode() json.RawMessage { return must(json.Marshal(r)) }

// ReadTable fails if raw is not a Table.
func ReadTable(raw []byte) (table Table, err error) {
	if err = json.Unmarshal(raw, &table); err == nil && table.Kind != TableKind {
		err = fmt.Errorf("the upstream sent a %.100q in place of a Table", table.Kind)
	}
	return table, err
}

// Encode requires that the raw parts of the Table are valid JSON.
func (t Table) Encode() []byte { return must(json.Marshal(t)) }
