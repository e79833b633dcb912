package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/coder/websocket"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
)

// Field numbers in bulk.proto.
const (
	messagesField protowire.Number = 1 // Messages
	responseField protowire.Number = 1 // Message
	eventField    protowire.Number = 3
	statusField   protowire.Number = 3 // Response
)

// A socket is one caller's bulk socket, in protobuf. As a stream it gives the events
// of all its channels.
type socket struct {
	stream
	conn *websocket.Conn

	unanswered int
	frame      bytes.Buffer
	events     [][]byte // read, and not yet taken
}

// openSocket returns a socket that lasts until ctx ends.
func (s *server) openSocket(ctx context.Context, token string) (*socket, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	conn, _, err := websocket.Dial(ctx, "https://"+s.address+v1alpha1.Path+"?watch=1", &websocket.DialOptions{
		HTTPClient:   &http.Client{Transport: &http.Transport{TLSClientConfig: config}},
		HTTPHeader:   http.Header{"Authorization": {"Bearer " + token}},
		Subprotocols: []string{v1alpha1.ProtobufProtocol},
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	opened := &socket{conn: conn}
	opened.readEvent = opened.nextEvent
	return opened, nil
}

// watch opens a channel for each selection, with the options that client.watch uses,
// and returns once the server has accepted them all.
func (s *socket) watch(version uint64, selections ...selection) error {
	var frame []byte
	for i, of := range selections {
		frame = frames.Protobuf.AppendRequest(frame, &v1alpha1.Request{ID: int64(i + 1), Watch: &v1alpha1.Watch{Selector: v1alpha1.GetOperation{
			Resource:  metav1.GroupVersionResource{Version: "v1", Resource: "pods"},
			Namespace: podNamespace,
			Options: metav1.ListOptions{
				AllowWatchBookmarks: true, ResourceVersion: fmt.Sprint(version), LabelSelector: of.labels, FieldSelector: of.fields,
			},
		}}})
	}
	err := s.conn.Write(context.Background(), websocket.MessageBinary, frame)
	for s.unanswered = len(selections); err == nil && s.unanswered > 0; {
		err = s.readFrame()
	}
	return err
}

func (s *socket) nextEvent() ([]byte, error) {
	for len(s.events) == 0 {
		if err := s.readFrame(); err != nil {
			return nil, err
		}
	}
	event := s.events[0]
	s.events = slices.Delete(s.events, 0, 1)
	return event, nil
}

func (s *socket) readFrame() error {
	_, reader, err := s.conn.Reader(context.Background()) // closing the socket ends it
	if err != nil {
		return fmt.Errorf("reading the socket: %w", err)
	}
	// The memory of the last frame is free once its events have been taken.
	if len(s.events) > 0 {
		s.frame = bytes.Buffer{}
	}
	s.frame.Reset()
	if _, err := s.frame.ReadFrom(reader); err != nil {
		return fmt.Errorf("in the middle of a frame: %w", err)
	}

	for message := range repeated(s.frame.Bytes(), messagesField) {
		if event := field(message, eventField); event != nil {
			s.events = append(s.events, event)
		} else if refusal := field(message, responseField, statusField); refusal != nil {
			return statusError(refusal)
		} else if field(message, responseField) != nil {
			s.unanswered--
		}
	}
	return nil
}

// checkMirrored makes sure that the gateway serves this many watches from its
// mirrors. A channel has no header that would say so.
func (s *server) checkMirrored(ctx context.Context, watches int) error {
	got, err := s.metric(ctx, "kubefan_mirror_subscriptions", nil)
	if err == nil && int(got) != watches {
		err = fmt.Errorf("the mirrors serve %.0f watches, want %d", got, watches)
	}
	return err
}
