package reads

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/url"
	"strconv"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A form is how a merge reads and writes objects: as themselves, or as the rows of Tables.
// It is safe for concurrent use.
type form interface {
	// ask returns the Accept header of the request for a piece, and adds the parameters that the form needs.
	ask(params url.Values, list bool) string
	// readList and readEvent take what the upstream sent. The object of an event that is about none is empty.
	readList(body []byte) (metav1.ListMeta, []forwardedObject, error)
	readEvent(raw []byte) (forwardedObject, error)

	list(metav1.ListMeta, []*wire.Object) *Answer
	// event returns the event about an object from one of the methods above, or from a mirror.
	event(watch.EventType, *wire.Object) wire.Event
	bookmark(rv uint64, endsInitialEvents bool) wire.Event
}

// A forwardedObject is an object that no mirror has, with the little that is kept of it in order to
// report its deletion when the caller may no longer read it.
type forwardedObject struct{ object, tombstone *wire.Object }

// newForwardedObject takes a function that encodes the tombstone with some metadata.
func newForwardedObject(raw []byte, metadata *metav1.ObjectMeta, encode func(*metav1.ObjectMeta) []byte) forwardedObject {
	o := &wire.Object{Key: wire.Key(metadata.Namespace, metadata.Name), RV: revisionOf(metadata.ResourceVersion), Raw: raw}
	o.Namespace, o.Name = metadata.Namespace, metadata.Name
	// Annotations are large, and those of a Secret can repeat its data.
	metadata.Annotations, metadata.ManagedFields = nil, nil
	tombstone := *o
	tombstone.Raw = encode(metadata)
	return forwardedObject{o, &tombstone}
}

// revisionOf returns zero for a resourceVersion that is not a number, as that of an aggregated API need not be.
func revisionOf(resourceVersion string) uint64 {
	rv, _ := strconv.ParseUint(resourceVersion, 10, 64)
	return rv
}

func bookmarkMetadata(rv uint64, endsInitialEvents bool) *metav1.ObjectMeta {
	metadata := &metav1.ObjectMeta{ResourceVersion: strconv.FormatUint(rv, 10)}
	if endsInitialEvents {
		metav1.SetMetaDataAnnotation(metadata, metav1.InitialEventsAnnotationKey, "true")
	}
	return metadata
}

type objectForm struct {
	format   wire.Format
	resource *catalog.Resource
}

func (f objectForm) ask(_ url.Values, list bool) string {
	if list && f.format.Metadata != "" { // its versions spell a list differently
		return upstream.MetadataFormat(f.format.Encoding).Accept(true)
	}
	return f.format.Accept(list)
}

func (f objectForm) stub(metadata *metav1.ObjectMeta) []byte {
	return f.format.Encoding.Stub(metav1.TypeMeta{APIVersion: f.resource.GroupVersion().String(), Kind: f.resource.Kind}, metadata)
}

func (f objectForm) readList(body []byte) (metav1.ListMeta, []forwardedObject, error) {
	page, err := f.format.Encoding.ReadPage(body, f.resource.Kind)
	objects := make([]forwardedObject, len(page.Items))
	for i := 0; i < len(objects) && err == nil; i++ {
		objects[i], err = f.readEvent(page.Items[i])
	}
	return page.Meta, objects, err
}

func (f objectForm) readEvent(raw []byte) (forwardedObject, error) {
	metadata, err := f.format.Encoding.ReadMetadata(raw)
	if err != nil {
		return forwardedObject{}, err
	}
	return newForwardedObject(raw, &metadata, f.stub), nil
}

func (f objectForm) list(meta metav1.ListMeta, items []*wire.Object) *Answer {
	list := newList(f.resource, items)
	list.Meta = meta
	return &Answer{List: measured(list)}
}

func (f objectForm) event(t watch.EventType, o *wire.Object) wire.Event {
	return f.format.Event(t, o.Raw)
}

func (f objectForm) bookmark(rv uint64, endsInitialEvents bool) wire.Event {
	return f.format.Event(watch.Bookmark, f.stub(bookmarkMetadata(rv, endsInitialEvents)))
}

// A tableForm takes a row for an object.
type tableForm struct {
	tableOptions
	columns atomic.Pointer[json.RawMessage] // the latest that the upstream sent
}

func (f *tableForm) ask(params url.Values, _ bool) string {
	if f.include == metav1.IncludeObject { // and otherwise the default, since only metadata says what a row is about
		params.Set("includeObject", string(f.include))
	}
	return f.accept()
}

func (f *tableForm) readList(body []byte) (metav1.ListMeta, []forwardedObject, error) {
	table, err := wire.ReadTable(body)
	if err != nil {
		return table.Meta, nil, err
	}
	if bytes.HasPrefix(table.Columns, []byte("[{")) {
		f.columns.Store(&table.Columns)
	}
	objects := make([]forwardedObject, len(table.Rows))
	for i, raw := range table.Rows {
		var row wire.TableRow
		var object metav1.PartialObjectMetadata
		if err := errors.Join(json.Unmarshal(raw, &row), json.Unmarshal(row.Object, &object)); err != nil {
			return table.Meta, nil, err
		}
		objects[i] = newForwardedObject(f.encodeRow(row), &object.ObjectMeta, func(metadata *metav1.ObjectMeta) []byte {
			return f.encodeRow(wire.TableRow{Cells: row.Cells, Object: wire.JSON.Stub(object.TypeMeta, metadata)})
		})
	}
	return table.Meta, objects, nil
}

func (f *tableForm) readEvent(raw []byte) (forwardedObject, error) {
	meta, objects, err := f.readList(raw)
	if err != nil || len(objects) == 0 {
		return forwardedObject{object: &wire.Object{RV: revisionOf(meta.ResourceVersion)}}, err
	}
	return objects[0], nil
}

// table gives every Table its columns, since any event of a merge may be its client's first.
func (f *tableForm) table(meta metav1.ListMeta, rows ...*wire.Object) []byte {
	columns := json.RawMessage("[]")
	if known := f.columns.Load(); known != nil {
		columns = *known
	}
	table := f.newTable(meta, columns)
	for _, row := range rows {
		table.Rows = append(table.Rows, row.Raw)
	}
	return table.Encode()
}

func (f *tableForm) list(meta metav1.ListMeta, rows []*wire.Object) *Answer {
	return &Answer{Object: &wire.Object{Raw: f.table(meta, rows...)}}
}

func (f *tableForm) event(t watch.EventType, row *wire.Object) wire.Event {
	return wire.Event{Type: t, Object: f.table(metav1.ListMeta{ResourceVersion: strconv.FormatUint(row.RV, 10)}, row)}
}

func (f *tableForm) bookmark(rv uint64, endsInitialEvents bool) wire.Event {
	object := wire.JSON.Stub(f.metadataType(), bookmarkMetadata(rv, endsInitialEvents))
	return f.event(watch.Bookmark, &wire.Object{RV: rv, Raw: f.encodeRow(wire.TableRow{Cells: json.RawMessage("[]"), Object: object})})
}
