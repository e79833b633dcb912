package reads

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/tidwall/gjson"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

// tableOptions say which Table a caller wants.
type tableOptions struct {
	version string // of meta.k8s.io
	include metav1.IncludeObjectPolicy
}

func (o tableOptions) accept() string {
	return fmt.Sprintf("%s;as=%s;g=%s;v=%s", runtime.ContentTypeJSON, wire.TableKind, metav1.GroupName, o.version)
}

func (o tableOptions) metadataType() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: metav1.GroupName + "/" + o.version, Kind: wire.MetadataKind}
}

func (o tableOptions) newTable(meta metav1.ListMeta, columns json.RawMessage) wire.Table {
	return wire.Table{
		TypeMeta: metav1.TypeMeta{APIVersion: metav1.GroupName + "/" + o.version, Kind: wire.TableKind},
		Meta:     meta, Columns: columns, Rows: []json.RawMessage{},
	}
}

func (o tableOptions) encodeRow(row wire.TableRow) json.RawMessage {
	if o.include == metav1.IncludeNone {
		row.Object = nil
	}
	return row.Encode()
}

// plainColumns are those of a Table that is made here, because the upstream cannot be asked.
const plainColumns = `[{"name":"Name","type":"string","format":"name","description":"The name of the object.","priority":0},` +
	`{"name":"Age","type":"string","format":"","description":"The time since the object was created.","priority":0}]`

const plainTableWarning = `299 - "kubefan cannot get this table from its upstream, so it has only names and ages"`

// plainTable returns the names and ages of some objects in JSON.
func (o tableOptions) plainTable(meta metav1.ListMeta, objects ...*wire.Object) ([]byte, error) {
	table := o.newTable(meta, json.RawMessage(plainColumns))
	for _, object := range objects {
		metadata, err := wire.JSON.ReadMetadata(object.Raw)
		if err != nil {
			return nil, err
		}
		row := wire.TableRow{Object: object.Raw}
		if row.Cells, err = json.Marshal([]string{metadata.Name, metatable.ConvertToHumanReadableDateType(metadata.CreationTimestamp)}); err != nil {
			return nil, err
		}
		if o.include != metav1.IncludeObject {
			row.Object = wire.Format{Encoding: wire.JSON, Metadata: o.version}.Event(watch.Added, object.Raw).Object
		}
		table.Rows = append(table.Rows, o.encodeRow(row))
	}
	return table.Encode(), nil
}

func (o tableOptions) plainTableOfOne(raw []byte) ([]byte, error) {
	return o.plainTable(metav1.ListMeta{ResourceVersion: gjson.GetBytes(raw, "metadata.resourceVersion").Str}, &wire.Object{Raw: raw})
}

// tabulate turns an answer in JSON into plain Tables.
func (o tableOptions) tabulate(answer *Answer) (err error) {
	var table []byte
	switch answer.Warnings = append(answer.Warnings, plainTableWarning); {
	case answer.Watch != nil:
		answer.Watch.events = tabulated{answer.Watch.events, o}
		return nil
	case answer.List != nil:
		table, err = o.plainTable(answer.List.Meta, answer.List.Items...)
	default:
		table, err = o.plainTableOfOne(answer.Object.Raw)
	}
	answer.List, answer.Object = nil, &wire.Object{Raw: table}
	return err
}

// tabulated is the eventStream of a watch whose events each hold a plain Table of one row.
type tabulated struct {
	eventStream
	options tableOptions
}

func (t tabulated) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
	events, more, err := t.eventStream.read(dst, until)
	for i := len(dst); i < len(events); i++ {
		table, err := t.options.plainTableOfOne(events[i].Object)
		if err != nil {
			return events[:i], false, err
		}
		events[i] = wire.Event{Type: events[i].Type, Object: table}
	}
	return events, more, err
}

func (t tabulated) bookmark(repeat bool) (wire.Event, bool) {
	bookmark, ok := t.eventStream.bookmark(repeat)
	if !ok {
		return bookmark, false
	}
	table, err := t.options.plainTableOfOne(bookmark.Object)
	return wire.Event{Type: watch.Bookmark, Object: table}, err == nil
}
