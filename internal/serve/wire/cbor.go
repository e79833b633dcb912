package wire

import (
	"io"
	"math"

	"github.com/fxamacker/cbor/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/watch"
)

// cborFraming lets a watch in CBOR be forwarded event by event. Objects in CBOR
// are never stored.
type cborFraming struct{}

const (
	selfDescribed = "\xd9\xd9\xf7" // the tag with which Kubernetes starts a document
	mapOfTwo      = "\xa2"         // the head of a map with two keys
)

// cborStreams has kube-apiserver's limits. The library's own would end a watch at
// an object that is 32 levels deep, as the schema in a CRD can be.
var cborStreams = must(cbor.DecOptions{MaxNestedLevels: 10000, MaxArrayElements: math.MaxInt32, MaxMapPairs: 1 << 21}.DecMode())

func (cborFraming) StreamType() string { return runtime.ContentTypeCBORSequence }

func (cborFraming) ReadEvents(stream io.Reader) EventReader {
	decoder := cborStreams.NewDecoder(stream)
	return func() (Event, error) {
		var frame cbor.RawMessage
		if err := decoder.Decode(&frame); err != nil {
			return Event{}, err
		}
		var event metav1.WatchEvent
		if err := direct.Unmarshal(frame, &event); err != nil {
			return Event{}, err
		}
		return checkEvent(Event{Type: watch.EventType(event.Type), Object: event.Object.Raw})
	}
}

func (c cborFraming) AppendFrame(dst []byte, e Event) []byte {
	dst, _ = c.AppendFrameStart(dst, e)
	return append(dst, e.Object...)
}

func (cborFraming) AppendFrameStart(dst []byte, e Event) (start []byte, end string) {
	dst = append(dst, selfDescribed+mapOfTwo...)
	for _, text := range [...]string{"type", string(e.Type), "object"} {
		dst = append(dst, must(direct.Marshal(text))...)
	}
	return dst, ""
}

func (c cborFraming) AppendMessage(dst []byte, e Event) []byte { return c.AppendFrame(dst, e) }

func (cborFraming) ErrorEvent(status metav1.Status) Event {
	status.TypeMeta = statusType
	return Event{Type: watch.Error, Object: append([]byte(selfDescribed), must(direct.Marshal(status))...)}
}
