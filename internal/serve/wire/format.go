package wire

import (
	"bytes"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// A Format is the form in which a caller wants objects.
type Format struct {
	Encoding Encoding
	// Metadata is the version of meta.k8s.io in which objects are cut down to
	// their metadata, or "" to have them whole.
	Metadata string
	// Pretty indents an object or list in JSON. It has no effect on events.
	Pretty bool
}

// Kinds of a metadata-only answer.
const (
	MetadataKind     = "PartialObjectMetadata"
	MetadataListKind = "PartialObjectMetadataList"
)

// Accept returns the Accept header that asks for a list in this format, or else
// for an object or watch.
func (f Format) Accept(list bool) string {
	if f.Metadata == "" {
		return f.Encoding.MediaType()
	}
	kind := MetadataKind
	if list {
		kind = MetadataListKind
	}
	return fmt.Sprintf("%s;as=%s;g=%s;v=%s", f.Encoding.MediaType(), kind, metav1.GroupName, f.Metadata)
}

func (f Format) metadataType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{Kind: kind, APIVersion: metav1.GroupName + "/" + f.Metadata}
}

func (f Format) convert(raw []byte) []byte {
	if f.Metadata == "" {
		return raw
	}
	return f.Encoding.metadataOnly(raw, f.metadataType(MetadataKind))
}

// Event returns the event about a stored object.
func (f Format) Event(t watch.EventType, raw []byte) Event {
	return Event{Type: t, Object: f.convert(raw)}
}

// Change is Event for a change that many clients may get. Unless rv is zero, it replaces the
// object's resourceVersion.
func (f Format) Change(t watch.EventType, o *Object, rv uint64) Event {
	raw := o.Raw
	if rv != 0 {
		raw = f.Encoding.WithRV(raw, rv)
	}
	return Event{Type: t, Object: f.convert(raw), of: change{o, rv}}
}

// Bookmark returns a bookmark at rv. The template is the object of any bookmark
// that the upstream sent for the resource, since only the upstream knows how an
// empty object of the kind is spelled.
func (f Format) Bookmark(template []byte, rv uint64, endsInitialEvents bool) Event {
	metadata := &metav1.ObjectMeta{ResourceVersion: formatRV(rv)}
	if f.Metadata == "" {
		// Conversion annotates even an empty DaemonSet, though not its metadata-only form.
		metadata.Annotations = f.Encoding.annotations(template)
		delete(metadata.Annotations, metav1.InitialEventsAnnotationKey)
	}
	if endsInitialEvents {
		metav1.SetMetaDataAnnotation(metadata, metav1.InitialEventsAnnotationKey, "true")
	}
	return f.Event(watch.Bookmark, f.Encoding.withMetadata(template, metadata))
}

// WriteObject writes the answer to a get.
func (f Format) WriteObject(w io.Writer, o *Object) error {
	body := f.convert(o.Raw)
	if f.Encoding == JSON && f.Pretty {
		var indented bytes.Buffer
		if err := finishJSON(&indented, body, true); err != nil {
			return err
		}
		body = indented.Bytes()
	}
	out := stickyWriter{w: w}
	if out.write(body); f.Encoding == JSON && !f.Pretty {
		out.write([]byte{'\n'})
	}
	return out.err
}

// A List is the answer to a list.
type List struct {
	Type metav1.TypeMeta
	Meta metav1.ListMeta
	// Custom marks a list of custom resources, which kube-apiserver spells differently.
	Custom bool
	Items  []*Object
}

// WriteList writes the answer to a list, in many small writes.
func (f Format) WriteList(w io.Writer, list List) error {
	head, items, tail, err := f.SplitList(list)
	if err != nil {
		return err
	}
	out := stickyWriter{w: w}
	out.write(head)
	f.Encoding.writeItems(&out, items)
	out.write(tail)
	return out.err
}

// SplitList returns the three parts of the answer to a list.
func (f Format) SplitList(list List) (head []byte, items Run, tail []byte, err error) {
	if f.Metadata != "" {
		list.Type, list.Custom = f.metadataType(MetadataListKind), false
	}
	head, tail, err = f.Encoding.listAroundItems(&list, f)
	return head, Run{Objects: list.Items, spelling: spelling{format: f, listType: list.Type, custom: list.Custom, first: true}}, tail, err
}
