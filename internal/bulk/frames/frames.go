// Package frames encodes and decodes the frames of the bulk socket, for its
// server and its client alike. An event's object passes through as bytes.
package frames

import (
	"errors"
	"iter"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

// A Protocol is one subprotocol of the socket. The Append methods add one message
// to a frame, which may have more than one only if the protocol is Binary.
type Protocol interface {
	Name() string
	Binary() bool

	AppendRequest(frame []byte, r *v1alpha1.Request) []byte
	// Requests yields each request in a frame, or why it is malformed. Beside an
	// error it yields what could be read, so that the answer can carry the ID.
	Requests(frame []byte) iter.Seq2[v1alpha1.Request, error]

	AppendMessage(frame []byte, m *v1alpha1.Message) []byte
	// Messages returns the messages in a frame. They do not share its memory.
	Messages(frame []byte) ([]v1alpha1.Message, error)
}

// The protocols.
var (
	JSON     Protocol = jsonProtocol{}
	Protobuf Protocol = protobufProtocol{}
)

// Named returns the protocol with this name, or nil.
func Named(name string) Protocol {
	switch name {
	case v1alpha1.JSONProtocol:
		return JSON
	case v1alpha1.ProtobufProtocol:
		return Protobuf
	default:
		return nil
	}
}

func checkRequest(r *v1alpha1.Request) error {
	if (r.Watch == nil) == (r.CloseWatch == nil) {
		return errors.New("a request must have exactly one of watch and closeWatch")
	}
	return nil
}

// must unwraps the result of a call that cannot fail, such as encoding a value whose type always encodes.
func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
