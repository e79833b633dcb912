// Package wire works on objects as the bytes that kube-apiserver sent.
//
// Nothing here decodes an object into a Go type and encodes it again: that would
// drop the fields which this build does not know, and a client's next update
// would erase them from the cluster. Metadata is read out of the bytes, and
// lists, events and metadata-only answers are spliced together from them.
package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unique"
	"unsafe"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// An Object is one version of an object. It never changes once parsed.
type Object struct {
	selector.Attributes
	// Key is "namespace/name", or the name alone. Lists are in its byte order.
	Key string
	RV  uint64
	// Raw is the object as it stands in a watch event.
	Raw []byte
	// serial tells Raw from the bytes of every other Object. It is zero for one that is not from Parse.
	serial uint64
}

var serials atomic.Uint64

// Key returns the key of the object with this namespace and name.
func Key(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

// newObject makes the namespace and name share the key's memory.
func newObject(raw []byte, rv string, attributes selector.Attributes) (*Object, error) {
	o := &Object{Attributes: attributes, Key: Key(attributes.Namespace, attributes.Name), Raw: raw, serial: serials.Add(1)}
	o.Namespace, o.Name = o.Key[:len(o.Namespace)], o.Key[len(o.Key)-len(o.Name):]
	// Keys recur in most objects, and so do the values of fields.
	o.Labels = slices.Clone(o.Labels) // without the room that appending left
	for i := range o.Labels {
		o.Labels[i].Key = unique.Make(o.Labels[i].Key).Value()
	}
	for i := range o.Fields {
		o.Fields[i] = unique.Make(o.Fields[i]).Value()
	}
	var err error
	if o.RV, err = strconv.ParseUint(rv, 10, 64); err != nil {
		return nil, fmt.Errorf("object %q has the resourceVersion %q, which is not a number", o.Key, rv)
	}
	slices.SortFunc(o.Labels, func(a, b selector.Term) int { return strings.Compare(a.Key, b.Key) })
	for i := 1; i < len(o.Labels); i++ {
		if key := o.Labels[i].Key; key == o.Labels[i-1].Key {
			return nil, fmt.Errorf("object %q has the label %q twice", o.Key, key)
		}
	}
	return o, nil
}

// Size estimates the memory that o holds, in bytes.
func (o *Object) Size() int64 {
	size := int(unsafe.Sizeof(*o)) + cap(o.Raw) + len(o.Key)
	for _, label := range o.Labels {
		size += int(unsafe.Sizeof(label)) + len(label.Key) + len(label.Value)
	}
	for _, value := range o.Fields {
		size += int(unsafe.Sizeof(value)) + len(value)
	}
	return int64(size)
}

// An Event is a watch event whose object is encoded.
type Event struct {
	Type   watch.EventType
	Object []byte
	// of is set if the event is from Format.Change. Object must then not be replaced.
	of change
}

// A change is what an event about a stored object is made from.
type change struct {
	object *Object
	rv     uint64 // that the event gives the object, or zero for its own
}

// EndsInitialEvents reports whether e is the bookmark that follows the initial
// state of a streaming list. A bookmark holds nothing of a user's in which the
// key could appear.
func (e Event) EndsInitialEvents() bool {
	return e.Type == watch.Bookmark && bytes.Contains(e.Object, []byte(metav1.InitialEventsAnnotationKey))
}

// An EventReader returns the next event of a watch, in memory of its own. At a
// clean end of the stream it returns io.EOF.
type EventReader func() (Event, error)

// A Framing is the format of a watch stream.
type Framing interface {
	// StreamType returns the Content-Type of a stream.
	StreamType() string
	// ReadEvents returns a reader of the events in a stream.
	ReadEvents(stream io.Reader) EventReader
	// AppendFrame appends an event as it stands in a stream.
	AppendFrame(dst []byte, e Event) []byte
	// AppendFrameStart appends the part of that frame which precedes the object, and returns
	// the part which follows it. That lets a large object be written without a copy.
	AppendFrameStart(dst []byte, e Event) (start []byte, end string)
	// AppendMessage appends an event as it stands in a WebSocket message.
	AppendMessage(dst []byte, e Event) []byte
	// ErrorEvent returns the event that reports a failure.
	ErrorEvent(status metav1.Status) Event
}

// An Encoding is a format in which objects are stored. The methods that take a
// raw object require one that Parse accepted, and leave it unchanged.
type Encoding interface {
	Framing
	// MediaType returns the Content-Type of an object or list.
	MediaType() string
	// Parse reads what selectors need out of raw, which the result keeps. In
	// protobuf, the fields of a custom resource's schema are all absent.
	Parse(raw []byte, schema *selector.Schema) (*Object, error)
	// ReadPage splits the body of a list whose items are of this kind.
	ReadPage(body []byte, kind string) (Page, error)
	// ReadVersions adds the items in the body of a list to into, and reads nothing else of them.
	ReadVersions(body []byte, into Versions) (metav1.ListMeta, error)
	// ReadMetadata decodes the metadata of an object, which need not have a resourceVersion.
	ReadMetadata(raw []byte) (metav1.ObjectMeta, error)
	// Stub returns an object of a type that has nothing but metadata.
	Stub(t metav1.TypeMeta, metadata *metav1.ObjectMeta) []byte
	// WithRV returns raw with another resourceVersion.
	WithRV(raw []byte, rv uint64) []byte

	annotations(raw []byte) map[string]string
	withMetadata(raw []byte, metadata *metav1.ObjectMeta) []byte
	metadataOnly(raw []byte, as metav1.TypeMeta) []byte
	listAroundItems(list *List, f Format) (head, tail []byte, _ error)
	writeItems(out *stickyWriter, run Run)
}

// The encodings.
var (
	JSON     Encoding = jsonEncoding{}
	Protobuf Encoding = protobufEncoding{}
)

// FramingOf returns the framing of a stream with this Content-Type.
func FramingOf(contentType string) (Framing, error) {
	switch mediaType, _, _ := mime.ParseMediaType(contentType); mediaType {
	case runtime.ContentTypeJSON:
		return JSON, nil
	case runtime.ContentTypeProtobuf:
		return Protobuf, nil
	case runtime.ContentTypeCBORSequence:
		return cborFraming{}, nil
	default:
		return nil, fmt.Errorf("%q is not the content type of a watch", contentType)
	}
}

var errNoMetadata = errors.New("object has no metadata")

func formatRV(rv uint64) string { return strconv.FormatUint(rv, 10) }

var statusType = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}

// checkEvent refuses what could not be framed again as it is.
func checkEvent(e Event) (Event, error) {
	switch e.Type {
	case watch.Added, watch.Modified, watch.Deleted, watch.Bookmark, watch.Error:
		if len(e.Object) > 0 {
			return e, nil
		}
	}
	return Event{}, errors.New("watch event has an unknown type or no object")
}

// A stickyWriter keeps its first error and drops every write after it.
type stickyWriter struct {
	w   io.Writer
	err error
}

func (s *stickyWriter) write(p []byte) {
	if s.err == nil {
		_, s.err = s.w.Write(p)
	}
}

// must unwraps the result of a call that cannot fail, such as encoding a value whose type always encodes.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
