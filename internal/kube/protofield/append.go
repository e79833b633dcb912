// Package protofield reads and writes single fields of a protobuf message. It is for
// code that must pass the other fields on as they are, and so cannot decode the message.
package protofield

import "google.golang.org/protobuf/encoding/protowire"

// Size returns that of a length-delimited field, with its tag.
func Size(number protowire.Number, length int) int {
	return protowire.SizeTag(number) + protowire.SizeBytes(length)
}

// AppendHeader appends all of a length-delimited field but its value.
func AppendHeader(dst []byte, number protowire.Number, length int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(length))
}

// Append appends a length-delimited field.
func Append[T ~string | ~[]byte](dst []byte, number protowire.Number, value T) []byte {
	return append(AppendHeader(dst, number, len(value)), value...)
}

// AppendInt appends an int64 field.
func AppendInt(dst []byte, number protowire.Number, value int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.VarintType), uint64(value))
}
