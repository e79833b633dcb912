package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

type jsonEncoding struct{}

func (jsonEncoding) MediaType() string  { return runtime.ContentTypeJSON }
func (jsonEncoding) StreamType() string { return runtime.ContentTypeJSON }

func (jsonEncoding) ReadEvents(stream io.Reader) EventReader {
	decoder := kjson.NewDecoderCaseSensitivePreserveInts(stream)
	return func() (Event, error) {
		var event struct {
			Type   watch.EventType `json:"type"`
			Object json.RawMessage `json:"object"`
		}
		if err := decoder.Decode(&event); err != nil {
			return Event{}, err
		}
		if string(event.Object) == "null" {
			event.Object = nil
		}
		return checkEvent(Event{Type: event.Type, Object: event.Object})
	}
}

func (j jsonEncoding) AppendFrame(dst []byte, e Event) []byte {
	dst, end := j.AppendFrameStart(dst, e)
	return append(append(dst, e.Object...), end...)
}

func (jsonEncoding) AppendFrameStart(dst []byte, e Event) (start []byte, end string) {
	dst = append(dst, `{"type":"`...)
	dst = append(dst, e.Type...)
	return append(dst, `","object":`...), "}\n"
}

func (j jsonEncoding) AppendMessage(dst []byte, e Event) []byte { return j.AppendFrame(dst, e) }

func (jsonEncoding) ErrorEvent(status metav1.Status) Event {
	status.TypeMeta = statusType
	return Event{Type: watch.Error, Object: must(json.Marshal(status))}
}

func (jsonEncoding) Parse(raw []byte, schema *selector.Schema) (*Object, error) {
	if !bytes.HasPrefix(raw, []byte("{")) || !bytes.HasSuffix(raw, []byte("}")) || !gjson.ValidBytes(raw) {
		return nil, errors.New("object is not a JSON object")
	}
	var r jsonReader
	object := members(gjson.ParseBytes(raw))
	metadata := members(r.one(object, "metadata"))
	if metadata == nil {
		return nil, errNoMetadata
	}
	attributes := selector.Attributes{
		Namespace: r.text(r.one(metadata, "namespace")),
		Name:      r.text(r.one(metadata, "name")),
		Fields:    make([]string, len(schema.Fields)),
	}
	for _, label := range members(r.one(metadata, "labels")) {
		attributes.Labels = append(attributes.Labels, selector.Term{Key: r.text(label.key), Value: r.text(label.value)})
	}
	for i, field := range schema.Fields {
		attributes.Fields[i] = r.field(object, field)
	}
	rv := r.text(r.one(metadata, "resourceVersion"))
	if r.err != nil {
		return nil, r.err
	}
	return newObject(raw, rv, attributes)
}

func (jsonEncoding) ReadMetadata(raw []byte) (metadata metav1.ObjectMeta, _ error) {
	found := gjson.GetBytes(raw, "metadata")
	if !found.IsObject() {
		return metadata, errNoMetadata
	}
	err := json.Unmarshal([]byte(found.Raw), &metadata)
	return metadata, err
}

func (jsonEncoding) Stub(t metav1.TypeMeta, metadata *metav1.ObjectMeta) []byte {
	return slices.Concat(appendJSONType(nil, t), []byte(`"metadata":`), must(json.Marshal(metadata)), []byte{'}'})
}

func (jsonEncoding) WithRV(raw []byte, rv uint64) []byte {
	return replaceJSON(raw, "metadata.resourceVersion", strconv.AppendQuote(nil, formatRV(rv)))
}

func (jsonEncoding) annotations(raw []byte) map[string]string {
	annotations := map[string]string{}
	for _, annotation := range members(gjson.GetBytes(raw, "metadata.annotations")) {
		annotations[annotation.key.Str] = annotation.value.Str
	}
	return annotations
}

func (jsonEncoding) withMetadata(raw []byte, metadata *metav1.ObjectMeta) []byte {
	value := must(json.Marshal(metadata))
	if bytes.HasPrefix(raw, []byte(`{"apiVersion"`)) {
		// A custom resource is a map, so its keys are in order.
		value = []byte(gjson.GetBytes(value, `@pretty:{"sortKeys":true}|@ugly`).Raw)
	}
	return replaceJSON(raw, "metadata", value)
}

func replaceJSON(raw []byte, path string, value []byte) []byte {
	old := gjson.GetBytes(raw, path)
	return slices.Concat(raw[:old.Index], value, raw[old.Index+len(old.Raw):])
}

func (jsonEncoding) metadataOnly(raw []byte, as metav1.TypeMeta) []byte {
	metadata := gjson.GetBytes(raw, "metadata").Raw
	out := appendJSONType(make([]byte, 0, len(metadata)+96), as)
	out = append(out, `"metadata":`...)
	out = append(out, metadata...)
	return append(out, '}')
}

// appendJSONType appends the opening of an object of a built-in type.
func appendJSONType(dst []byte, t metav1.TypeMeta) []byte {
	dst = append(dst, `{"kind":"`...)
	dst = append(dst, t.Kind...)
	dst = append(dst, `","apiVersion":"`...)
	dst = append(dst, t.APIVersion...)
	return append(dst, `",`...)
}

func (jsonEncoding) writeItems(out *stickyWriter, run Run) {
	f := run.format
	separator := ","
	if f.Pretty {
		separator = ",\n" + itemIndent
	}
	// An item of a built-in list leaves out its type.
	var itemType []byte
	if !run.custom && f.Metadata == "" {
		itemType = appendJSONType(nil, metav1.TypeMeta{Kind: strings.TrimSuffix(run.listType.Kind, "List"), APIVersion: run.listType.APIVersion})
	}

	var opening []byte
	var indented bytes.Buffer
	for i := 0; i < len(run.Objects) && out.err == nil; i++ {
		opening = opening[:0]
		if i > 0 || !run.first {
			opening = append(opening, separator...)
		}
		item := f.convert(run.Objects[i].Raw)
		rest, typed := bytes.CutPrefix(item, itemType)
		if itemType == nil || !typed {
			rest = item[1:]
		}
		if f.Pretty {
			indented.Reset()
			if out.err = json.Indent(&indented, append([]byte{'{'}, rest...), itemIndent, indent); out.err != nil {
				return
			}
			rest = indented.Bytes()[1:]
		}
		opening = append(opening, '{')
		out.write(opening)
		out.write(rest)
	}
}

const (
	indent     = "  "
	itemIndent = indent + indent
)

// listAroundItems returns what precedes and follows the items of a list. It
// encodes the list with one placeholder for them, and cuts it there.
func (jsonEncoding) listAroundItems(list *List, f Format) (head, tail []byte, err error) {
	const placeholder = "{}"
	var items []json.RawMessage
	switch {
	case len(list.Items) > 0:
		items = []json.RawMessage{[]byte(placeholder)}
	case f.Metadata == "":
		items = []json.RawMessage{} // only an empty metadata list says null
	}

	var compact []byte
	if list.Custom {
		metadata := map[string]any{"continue": list.Meta.Continue, "resourceVersion": list.Meta.ResourceVersion}
		if list.Meta.RemainingItemCount != nil {
			metadata["remainingItemCount"] = list.Meta.RemainingItemCount
		}
		compact = must(json.Marshal(map[string]any{
			"apiVersion": list.Type.APIVersion, "kind": list.Type.Kind, "metadata": metadata, "items": items,
		}))
	} else {
		compact = must(json.Marshal(struct {
			metav1.TypeMeta
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}{list.Type, list.Meta, items}))
	}

	var whole bytes.Buffer
	if err := finishJSON(&whole, compact, f.Pretty); err != nil {
		return nil, nil, err
	}
	if at := bytes.LastIndex(whole.Bytes(), []byte(placeholder)); len(items) > 0 {
		return whole.Bytes()[:at], whole.Bytes()[at+len(placeholder):], nil
	}
	return whole.Bytes(), nil, nil
}

// finishJSON writes a document as kube-apiserver does: indented, or else on one
// terminated line.
func finishJSON(out *bytes.Buffer, compact []byte, pretty bool) error {
	if pretty {
		return json.Indent(out, compact, "", indent)
	}
	out.Write(compact)
	return out.WriteByte('\n')
}
