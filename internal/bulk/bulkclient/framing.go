package bulkclient

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// A framing is the format of a plain watch's stream. Objects pass through it as bytes.
type framing struct {
	contentType string
	frame       func(*metav1.WatchEvent) []byte
	status      func(*metav1.Status) []byte
}

func framingOf(mediaType string) framing {
	if mediaType == runtime.ContentTypeProtobuf {
		return framing{mediaType + ";stream=watch", frameInProtobuf, statusInProtobuf}
	}
	return framing{runtime.ContentTypeJSON, frameInJSON, statusInJSON}
}

func (f framing) errorEvent(status *metav1.Status) *metav1.WatchEvent {
	return &metav1.WatchEvent{Type: string(watch.Error), Object: runtime.RawExtension{Raw: f.status(status)}}
}

func frameInJSON(e *metav1.WatchEvent) []byte {
	return fmt.Appendf(nil, "{\"type\":%q,\"object\":%s}\n", e.Type, e.Object.Raw)
}

func frameInProtobuf(e *metav1.WatchEvent) []byte {
	size := e.Size()
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+size), uint32(size))[:4+size]
	must(e.MarshalToSizedBuffer(frame[4:]))
	return frame
}

const protobufMagic = "k8s\x00"

func statusInJSON(status *metav1.Status) []byte {
	typed := *status
	typed.APIVersion, typed.Kind = "v1", "Status"
	return must(json.Marshal(&typed))
}

func statusInProtobuf(status *metav1.Status) []byte {
	envelope := runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: "Status"}, Raw: must(status.Marshal())}
	return append([]byte(protobufMagic), must(envelope.Marshal())...)
}

// decodeStatus reads the object of an ERROR event, in either encoding.
func decodeStatus(object []byte) *metav1.Status {
	var status metav1.Status
	var err error
	if enveloped, ok := bytes.CutPrefix(object, []byte(protobufMagic)); ok {
		var envelope runtime.Unknown
		if err = envelope.Unmarshal(enveloped); err == nil {
			err = status.Unmarshal(envelope.Raw)
		}
	} else {
		err = json.Unmarshal(object, &status)
	}
	if err != nil {
		return &apierrors.NewInternalError(fmt.Errorf("the watch ended with a malformed Status: %w", err)).ErrStatus
	}
	return &status
}

// must unwraps the result of encoding a value whose type always encodes.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
