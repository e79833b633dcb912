package wire

import (
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/kubefan/kubefan/internal/kube/protofield"
	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A protoField is one field of a protobuf message. The zero value is an absent field.
type protoField struct {
	start, end int // of the whole field, tag included, in its message
	bytes      []byte
	varint     uint64
}

// A protoReader finds fields in protobuf messages. It keeps its first error, and
// takes a field that it cannot read for an absent one.
type protoReader struct{ firstError }

// each yields the fields of message that have this number.
func (r *protoReader) each(message []byte, number protowire.Number, want protowire.Type) iter.Seq[protoField] {
	return func(yield func(protoField) bool) {
		for at := 0; at < len(message); {
			n, typ, size := protowire.ConsumeField(message[at:])
			if size < 0 {
				r.fail(protowire.ParseError(size))
				return
			}
			field := protoField{start: at, end: at + size}
			at += size
			if n != number {
				continue
			}
			if typ != want {
				r.fail(fmt.Errorf("protobuf field %d has wire type %d, want %d", n, typ, want))
				return
			}
			_, _, tagSize := protowire.ConsumeTag(message[field.start:])
			if value := message[field.start+tagSize:]; typ == protowire.BytesType {
				field.bytes, _ = protowire.ConsumeBytes(value)
			} else {
				field.varint, _ = protowire.ConsumeVarint(value)
			}
			if !yield(field) {
				return
			}
		}
	}
}

// one returns a field that is not repeated. Protobuf lets such a field come in
// several parts, but kube-apiserver never writes that, so it is refused rather
// than merged.
func (r *protoReader) one(message []byte, number protowire.Number, want protowire.Type) protoField {
	var found protoField
	for field := range r.each(message, number, want) {
		if found.end != 0 {
			r.fail(fmt.Errorf("protobuf field %d appears twice", number))
		}
		found = field
	}
	return found
}

// at returns the field at the end of a path through nested messages. An empty
// path leads to none.
func (r *protoReader) at(message []byte, path []protowire.Number, want protowire.Type) protoField {
	switch {
	case len(path) == 0:
		return protoField{}
	case len(path) == 1:
		return r.one(message, path[0], want)
	case path[1] == selector.First:
		for first := range r.each(message, path[0], protowire.BytesType) {
			return r.at(first.bytes, path[2:], want)
		}
		return protoField{}
	default:
		return r.at(r.one(message, path[0], protowire.BytesType).bytes, path[1:], want)
	}
}

func (r *protoReader) bytes(message []byte, path ...protowire.Number) []byte {
	return r.at(message, path, protowire.BytesType).bytes
}

func (r *protoReader) varint(message []byte, path ...protowire.Number) uint64 {
	return r.at(message, path, protowire.VarintType).varint
}

// entries yields the keys and values of a map of strings.
func (r *protoReader) entries(message []byte, number protowire.Number) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for entry := range r.each(message, number, protowire.BytesType) {
			if !yield(string(r.bytes(entry.bytes, entryKey)), string(r.bytes(entry.bytes, entryValue))) {
				return
			}
		}
	}
}

// replaceField appends message to dst with another value at the end of path.
func replaceField(dst, message, value []byte, path ...protowire.Number) []byte {
	var r protoReader
	old := r.one(message, path[0], protowire.BytesType)
	if len(path) > 1 {
		value = replaceField(nil, old.bytes, value, path[1:]...)
	}
	dst = append(dst, message[:old.start]...)
	dst = protofield.Append(dst, path[0], value)
	return append(dst, message[old.end:]...)
}
