package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The subprotocols of the WebSocket.
const (
	// JSONProtocol has one message to a text frame.
	JSONProtocol = "v1alpha1.bulk.k8s.io"
	// ProtobufProtocol has any number of messages to a binary frame.
	ProtobufProtocol = "v1alpha1.protobuf.bulk.k8s.io"
)

// CloseCredentialExpired is the code with which the server closes a socket whose
// credential has expired.
const CloseCredentialExpired = 4401

// ReasonChannelEnded is the reason in the last event of a channel whose watch ended
// without a fault, as at its timeout. The client should watch again from the last
// resourceVersion that it got.
const ReasonChannelEnded metav1.StatusReason = "ChannelEnded"

// A Request is a message from the client. It has one of Watch and CloseWatch.
type Request struct {
	// ID is echoed in the response.
	ID         int64       `json:"id"`
	Watch      *Watch      `json:"watch,omitempty"`
	CloseWatch *CloseWatch `json:"closeWatch,omitempty"`
}

// A Watch opens a channel.
type Watch struct {
	Selector GetOperation `json:"selector"`
	// Accept is the Accept header of the watch, for a client that wants its objects
	// as metadata or Tables, or in JSON on a binary socket.
	Accept string `json:"accept,omitempty"`
}

// A CloseWatch closes a channel.
type CloseWatch struct {
	Channel int64 `json:"channel"`
}

// A Message is a message from the server. It has a Response, or a Channel and an
// Event, or, to show that a quiet socket is alive, nothing.
type Message struct {
	Response *Response          `json:"response,omitempty"`
	Channel  int64              `json:"channel,omitempty"`
	Event    *metav1.WatchEvent `json:"event,omitempty"`
}

// A Response answers a Request with the channel that was opened or closed, or with a Status.
type Response struct {
	// RequestID is zero if the request was too malformed to have one.
	RequestID int64          `json:"requestID"`
	Channel   int64          `json:"channel,omitempty"`
	Status    *metav1.Status `json:"status,omitempty"`
	// MediaType is that of the channel's objects. It is set if the Watch had an Accept.
	MediaType string `json:"mediaType,omitempty"`
}
