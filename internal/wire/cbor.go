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

// selfDescribed is the tag with which Kubernetes starts a CBOR document.
const selfDescribed = "\xd9\xd9\xf7"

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

func (cborFraming) AppendFrame(dst []byte, e Event) []byte {
	event := metav1.WatchEvent{Type: string(e.Type), Object: runtime.RawExtension{Raw: e.Object}}
	return append(append(dst, selfDescribed...), must(direct.Marshal(event))...)
}

func (c cborFraming) AppendMessage(dst []byte, e Event) []byte { return c.AppendFrame(dst, e) }

func (cborFraming) ErrorEvent(status metav1.Status) Event {
	status.TypeMeta = statusType
	return Event{Type: watch.Error, Object: append([]byte(selfDescribed), must(direct.Marshal(status))...)}
}
