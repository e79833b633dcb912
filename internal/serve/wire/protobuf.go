package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/protofield"
	"github.com/kubefan/kubefan/internal/kube/selector"
)

// An object in protobuf is the magic and then an envelope, runtime.Unknown, that
// holds its type and its body. An item of a list is a body alone.
const magic = "k8s\x00"

// Field numbers, each named for its message and field.
const (
	envelopeType            protowire.Number = 1
	envelopeBody            protowire.Number = 2
	envelopeContentEncoding protowire.Number = 3
	envelopeContentType     protowire.Number = 4

	typeAPIVersion protowire.Number = 1
	typeKind       protowire.Number = 2

	bodyMetadata protowire.Number = 1

	listMetadata protowire.Number = 1
	listItems    protowire.Number = 2

	metadataName        protowire.Number = 1
	metadataNamespace   protowire.Number = 3
	metadataUID         protowire.Number = 5
	metadataRV          protowire.Number = 6
	metadataDeletion    protowire.Number = 9
	metadataLabels      protowire.Number = 11
	metadataAnnotations protowire.Number = 12

	eventType    protowire.Number = 1
	eventObject  protowire.Number = 2
	extensionRaw protowire.Number = 1
)

// maxFrameSize is far above any object that etcd stores. It only keeps a
// corrupt length from becoming an allocation.
const maxFrameSize = 64 << 20

var errNotProtobuf = errors.New("object is not in Kubernetes' protobuf encoding")

type protobufEncoding struct{}

func (protobufEncoding) MediaType() string  { return runtime.ContentTypeProtobuf }
func (protobufEncoding) StreamType() string { return runtime.ContentTypeProtobuf + ";stream=watch" }

func (protobufEncoding) ReadEvents(stream io.Reader) EventReader {
	var length [4]byte
	var frame []byte
	return func() (Event, error) {
		if _, err := io.ReadFull(stream, length[:]); err != nil {
			return Event{}, err
		}
		size := int(binary.BigEndian.Uint32(length[:]))
		if size > maxFrameSize {
			return Event{}, fmt.Errorf("watch event of %d bytes is over the limit of %d", size, maxFrameSize)
		}
		frame = slices.Grow(frame[:0], size)[:size]
		if _, err := io.ReadFull(stream, frame); errors.Is(err, io.EOF) {
			return Event{}, io.ErrUnexpectedEOF
		} else if err != nil {
			return Event{}, err
		}
		var r protofield.Reader
		e := Event{
			Type:   watch.EventType(r.Bytes(frame, eventType)),
			Object: bytes.Clone(r.Bytes(frame, eventObject, extensionRaw)),
		}
		if r.Err() != nil {
			return Event{}, r.Err()
		}
		return checkEvent(e)
	}
}

func (p protobufEncoding) AppendFrame(dst []byte, e Event) []byte {
	dst, _ = p.AppendFrameStart(dst, e)
	return append(dst, e.Object...)
}

func (protobufEncoding) AppendFrameStart(dst []byte, e Event) (start []byte, end string) {
	at := len(dst)
	dst = appendMessageStart(append(dst, 0, 0, 0, 0), e)
	binary.BigEndian.PutUint32(dst[at:], uint32(len(dst)-at-4+len(e.Object)))
	return dst, ""
}

func (protobufEncoding) AppendMessage(dst []byte, e Event) []byte {
	return append(appendMessageStart(dst, e), e.Object...)
}

// appendMessageStart appends all of an event that precedes its object.
func appendMessageStart(dst []byte, e Event) []byte {
	dst = protofield.Append(dst, eventType, e.Type)
	dst = protofield.AppendHeader(dst, eventObject, protofield.Size(extensionRaw, len(e.Object)))
	return protofield.AppendHeader(dst, extensionRaw, len(e.Object))
}

func (protobufEncoding) ErrorEvent(status metav1.Status) Event {
	body := must(status.Marshal())
	return Event{Type: watch.Error, Object: closeEnvelope(append(openEnvelope(nil, statusType, len(body)), body...))}
}

func (protobufEncoding) Parse(raw []byte, schema *selector.Schema) (*Object, error) {
	envelope, ok := bytes.CutPrefix(raw, []byte(magic))
	if !ok {
		return nil, errNotProtobuf
	}
	var r protofield.Reader
	body := r.Bytes(envelope, envelopeBody)
	metadata := r.Bytes(body, bodyMetadata)
	attributes := selector.Attributes{
		Namespace: string(r.Bytes(metadata, metadataNamespace)),
		Name:      string(r.Bytes(metadata, metadataName)),
		Fields:    make([]string, len(schema.Fields)),
	}
	for key, value := range r.Entries(metadata, metadataLabels) {
		attributes.Labels = append(attributes.Labels, selector.Term{Key: key, Value: value})
	}
	for i, field := range schema.Fields {
		switch field.Type {
		case selector.Text:
			attributes.Fields[i] = string(r.Bytes(body, field.Protobuf...))
		case selector.Boolean:
			attributes.Fields[i] = strconv.FormatBool(r.Varint(body, field.Protobuf...) != 0)
		case selector.Integer:
			attributes.Fields[i] = strconv.Itoa(int(int32(r.Varint(body, field.Protobuf...))))
		}
	}
	rv := r.Bytes(metadata, metadataRV)
	switch {
	case r.Err() != nil:
		return nil, r.Err()
	case metadata == nil:
		return nil, errNoMetadata
	}
	return newObject(raw, string(rv), attributes)
}

func (protobufEncoding) ReadMetadata(raw []byte) (metadata metav1.ObjectMeta, _ error) {
	envelope, ok := bytes.CutPrefix(raw, []byte(magic))
	if !ok {
		return metadata, errNotProtobuf
	}
	var r protofield.Reader
	err := metadata.Unmarshal(r.Bytes(envelope, envelopeBody, bodyMetadata))
	return metadata, errors.Join(err, r.Err())
}

func (protobufEncoding) Stub(t metav1.TypeMeta, metadata *metav1.ObjectMeta) []byte {
	return enveloped(t, protofield.Append(nil, bodyMetadata, must(metadata.Marshal())))
}

func (protobufEncoding) WithRV(raw []byte, rv uint64) []byte {
	return protofield.Replace([]byte(magic), raw[len(magic):], []byte(formatRV(rv)), envelopeBody, bodyMetadata, metadataRV)
}

func (protobufEncoding) annotations(raw []byte) map[string]string {
	var r protofield.Reader
	return maps.Collect(r.Entries(r.Bytes(raw[len(magic):], envelopeBody, bodyMetadata), metadataAnnotations))
}

func (protobufEncoding) withMetadata(raw []byte, metadata *metav1.ObjectMeta) []byte {
	return protofield.Replace([]byte(magic), raw[len(magic):], must(metadata.Marshal()), envelopeBody, bodyMetadata)
}

func (protobufEncoding) metadataOnly(raw []byte, as metav1.TypeMeta) []byte {
	body := bodyOf(raw, true)
	out := openEnvelope(make([]byte, 0, len(body)+96), as, len(body))
	return closeEnvelope(append(out, body...))
}

// bodyOf returns the body of an object. The body of its metadata-only form is
// the one field of that body which holds the metadata.
func bodyOf(raw []byte, metadataOnly bool) []byte {
	var r protofield.Reader
	body := r.Bytes(raw[len(magic):], envelopeBody)
	if metadataOnly {
		field := r.One(body, bodyMetadata, protowire.BytesType)
		return body[field.Start:field.End]
	}
	return body
}

// itemsField returns the number of a list's field of items. In one kind of list, that and the
// metadata are the other way round.
func itemsField(f Format) protowire.Number {
	if f.Metadata == metav1beta1.SchemeGroupVersion.Version {
		return listMetadata
	}
	return listItems
}

func (protobufEncoding) listAroundItems(list *List, f Format) (head, tail []byte, _ error) {
	var before, after []byte
	if metadata := must(list.Meta.Marshal()); itemsField(f) == listItems {
		before = protofield.Append(nil, listMetadata, metadata)
	} else {
		after = protofield.Append(nil, listItems, metadata)
	}
	size := len(before) + len(after)
	for _, item := range list.Items {
		size += protofield.Size(itemsField(f), len(bodyOf(item.Raw, f.Metadata != "")))
	}
	return append(openEnvelope(nil, list.Type, size), before...), closeEnvelope(after), nil
}

func (protobufEncoding) writeItems(out *stickyWriter, run Run) {
	var header []byte
	for i := 0; i < len(run.Objects) && out.err == nil; i++ {
		body := bodyOf(run.Objects[i].Raw, run.format.Metadata != "")
		header = protofield.AppendHeader(header[:0], itemsField(run.format), len(body))
		out.write(header)
		out.write(body)
	}
}

func enveloped(t metav1.TypeMeta, body []byte) []byte {
	return slices.Concat(openEnvelope(nil, t, len(body)), body, closeEnvelope(nil))
}

// openEnvelope appends all that precedes a body of the given size.
func openEnvelope(dst []byte, t metav1.TypeMeta, size int) []byte {
	dst = append(dst, magic...)
	dst = protofield.AppendHeader(dst, envelopeType, protofield.Size(typeAPIVersion, len(t.APIVersion))+protofield.Size(typeKind, len(t.Kind)))
	dst = protofield.Append(dst, typeAPIVersion, t.APIVersion)
	dst = protofield.Append(dst, typeKind, t.Kind)
	return protofield.AppendHeader(dst, envelopeBody, size)
}

// closeEnvelope appends all that follows a body.
func closeEnvelope(dst []byte) []byte {
	return protofield.Append(protofield.Append(dst, envelopeContentEncoding, ""), envelopeContentType, "")
}

// ProtobufBody returns the message of a stored object, for a reader that needs more
// than its attributes. What is decoded from it must not be encoded again.
func ProtobufBody(o *Object) []byte { return bodyOf(o.Raw, false) }

// ProtobufUID returns the UID of a stored object.
func ProtobufUID(o *Object) types.UID {
	var r protofield.Reader
	return types.UID(r.Bytes(ProtobufBody(o), bodyMetadata, metadataUID))
}

// ProtobufTerminating reports whether a stored object has a deletionTimestamp.
func ProtobufTerminating(o *Object) bool {
	var r protofield.Reader
	return len(r.Bytes(ProtobufBody(o), bodyMetadata, metadataDeletion)) > 0
}

// ProtobufIdentity returns a copy of a stored object that has only its key and RV, and what
// ProtobufUID and ProtobufTerminating read. It must not be served.
func ProtobufIdentity(o *Object) *Object {
	var r protofield.Reader
	var metadata []byte
	for _, field := range []protowire.Number{metadataUID, metadataDeletion} {
		metadata = protofield.Append(metadata, field, r.Bytes(ProtobufBody(o), bodyMetadata, field))
	}
	raw := protofield.Append([]byte(magic), envelopeBody, protofield.Append(nil, bodyMetadata, metadata))
	return &Object{Attributes: selector.Attributes{Namespace: o.Namespace, Name: o.Name}, Key: o.Key, RV: o.RV, Raw: raw}
}
