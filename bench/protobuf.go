package main

import (
	"bytes"
	"encoding/binary"
	"iter"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// The clients read only the fields that they check: decoding every pod would
// take the CPU that the servers need. They do not use the gateway's own reader,
// which would agree with its own mistakes.

// Field numbers in Kubernetes' messages.
const (
	eventTypeField   protowire.Number = 1 // WatchEvent
	eventObjectField protowire.Number = 2
	extensionField   protowire.Number = 1 // RawExtension
	envelopeField    protowire.Number = 2 // Unknown
	metadataField    protowire.Number = 1 // any object or list
	itemsField       protowire.Number = 2 // any list
	listVersionField protowire.Number = 2 // ListMeta
	nameField        protowire.Number = 1 // ObjectMeta
	versionField     protowire.Number = 6
)

const envelopePrefix = "k8s\x00"

// repeated yields the values of a length-delimited field, up to any damage in the message.
func repeated(message []byte, want protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := message; len(rest) > 0; {
			number, kind, length := protowire.ConsumeField(rest)
			if length < 0 {
				return
			}
			if number == want && kind == protowire.BytesType {
				value, _ := protowire.ConsumeBytes(rest[protowire.SizeTag(number):])
				if !yield(value) {
					return
				}
			}
			rest = rest[length:]
		}
	}
}

// field returns the value at a path of nested fields, or nil.
func field(message []byte, path ...protowire.Number) []byte {
	if len(path) == 0 {
		return message
	}
	for value := range repeated(message, path[0]) {
		return field(value, path[1:]...)
	}
	return nil
}

// unwrap returns the object or list inside Kubernetes' envelope.
func unwrap(enveloped []byte) []byte {
	return field(bytes.TrimPrefix(enveloped, []byte(envelopePrefix)), envelopeField)
}

// versionOf returns an object's resourceVersion, or 0 if it has none.
func versionOf(object []byte) uint64 {
	version, _ := strconv.ParseUint(string(field(object, metadataField, versionField)), 10, 64)
	return version
}

type message interface{ Marshal() ([]byte, error) }

// wrap encodes an object or list of the core group in Kubernetes' envelope.
func wrap(kind string, m message) ([]byte, error) {
	raw, err := m.Marshal()
	if err != nil {
		return nil, err
	}
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: raw}).Marshal()
	return append([]byte(envelopePrefix), envelope...), err
}

// podFrame encodes an event about a pod as one frame of a watch.
func podFrame(eventType watch.EventType, pod message) ([]byte, error) {
	object, err := wrap("Pod", pod)
	if err != nil {
		return nil, err
	}
	event, err := (&metav1.WatchEvent{Type: string(eventType), Object: runtime.RawExtension{Raw: object}}).Marshal()
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(event))), event...), err
}
