package protofield

import (
	"cmp"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
)

// First is the step in a path that enters the first element of a repeated field.
const First protowire.Number = 0

// The fields of an entry of a map.
const entryKey, entryValue protowire.Number = 1, 2

// A Field is one field of a protobuf message. The zero value is an absent field.
type Field struct {
	Start, End int // of the whole field, tag included, in its message
	bytes      []byte
	varint     uint64
}

// A Reader finds fields in protobuf messages. It keeps its first error, and
// takes a field that it cannot read for an absent one.
type Reader struct{ err error }

// Err returns the first error.
func (r *Reader) Err() error { return r.err }

func (r *Reader) fail(err error) { r.err = cmp.Or(r.err, err) }

// each yields the fields of message that have this number.
func (r *Reader) each(message []byte, number protowire.Number, want protowire.Type) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for at := 0; at < len(message); {
			n, typ, size := protowire.ConsumeField(message[at:])
			if size < 0 {
				r.fail(protowire.ParseError(size))
				return
			}
			field := Field{Start: at, End: at + size}
			at += size
			if n != number {
				continue
			}
			if typ != want {
				r.fail(fmt.Errorf("protobuf field %d has wire type %d, want %d", n, typ, want))
				return
			}
			_, _, tagSize := protowire.ConsumeTag(message[field.Start:])
			if value := message[field.Start+tagSize:]; typ == protowire.BytesType {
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

// One returns a field that is not repeated. Protobuf lets such a field come in
// several parts, but kube-apiserver never writes that, so it is refused rather
// than merged.
func (r *Reader) One(message []byte, number protowire.Number, want protowire.Type) Field {
	var found Field
	for field := range r.each(message, number, want) {
		if found.End != 0 {
			r.fail(fmt.Errorf("protobuf field %d appears twice", number))
		}
		found = field
	}
	return found
}

// at returns the field at the end of a path through nested messages. An empty
// path leads to none.
func (r *Reader) at(message []byte, path []protowire.Number, want protowire.Type) Field {
	switch {
	case len(path) == 0:
		return Field{}
	case len(path) == 1:
		return r.One(message, path[0], want)
	case path[1] == First:
		for first := range r.each(message, path[0], protowire.BytesType) {
			return r.at(first.bytes, path[2:], want)
		}
		return Field{}
	default:
		return r.at(r.One(message, path[0], protowire.BytesType).bytes, path[1:], want)
	}
}

// Bytes returns the length-delimited field at the end of a path of field numbers.
func (r *Reader) Bytes(message []byte, path ...protowire.Number) []byte {
	return r.at(message, path, protowire.BytesType).bytes
}

// Varint is Bytes for an integer or a boolean.
func (r *Reader) Varint(message []byte, path ...protowire.Number) uint64 {
	return r.at(message, path, protowire.VarintType).varint
}

// Repeated yields the elements of a repeated length-delimited field.
func (r *Reader) Repeated(message []byte, number protowire.Number) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for element := range r.each(message, number, protowire.BytesType) {
			if !yield(element.bytes) {
				return
			}
		}
	}
}

// Entries yields the keys and values of a map of strings.
func (r *Reader) Entries(message []byte, number protowire.Number) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for entry := range r.each(message, number, protowire.BytesType) {
			if !yield(string(r.Bytes(entry.bytes, entryKey)), string(r.Bytes(entry.bytes, entryValue))) {
				return
			}
		}
	}
}

// Replace appends message to dst with another value at the end of path.
func Replace(dst, message, value []byte, path ...protowire.Number) []byte {
	var r Reader
	old := r.One(message, path[0], protowire.BytesType)
	if len(path) > 1 {
		value = Replace(nil, old.bytes, value, path[1:]...)
	}
	dst = append(dst, message[:old.Start]...)
	dst = Append(dst, path[0], value)
	return append(dst, message[old.End:]...)
}
