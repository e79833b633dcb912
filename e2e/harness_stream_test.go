package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// An event is one frame of a watch.
type event struct {
	kind   watch.EventType
	object document
	frame  []byte
}

// endOfState describes the bookmark that follows the initial events.
const endOfState = "BOOKMARK initial-events-end"

// String describes the event as tests expect it: "ADDED name", "ERROR 410", "BOOKMARK" or endOfState.
func (e event) String() string {
	switch {
	case e.kind == watch.Bookmark && bytes.Contains(e.object, []byte(metav1.InitialEventsAnnotationKey)):
		return endOfState
	case e.kind == watch.Bookmark:
		return string(e.kind)
	case e.kind == watch.Error && e.object.isProtobuf():
		var status metav1.Status
		if err := status.Unmarshal(fieldAt(e.object[len(protobufMagic):], 2)); err != nil {
			return "ERROR " + err.Error()
		}
		return fmt.Sprint("ERROR ", status.Code)
	case e.kind == watch.Error:
		return "ERROR " + e.object.query("code")
	}
	return strings.TrimSpace(string(e.kind) + " " + e.object.get(atName))
}

func parseEvent(frame []byte, protobuf bool) event {
	if protobuf {
		return event{watch.EventType(fieldAt(frame, 1)), fieldAt(frame, 2, 1), frame}
	}
	parts := gjson.GetManyBytes(frame, "type", "object")
	return event{watch.EventType(parts[0].String()), document(parts[1].Raw), frame}
}

// A stream is a watch, open until the test ends or close is called. It reads
// only when asked to. If the watch was refused, answer has the body.
type stream struct {
	answer
	close context.CancelFunc
	read  func() (event, error)
}

// An opener starts a watch over some transport.
type opener func(*endpoint, testing.TB, request) *stream

func (e *endpoint) watch(t testing.TB, r request) *stream {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(patience, cancel).Stop()
	response, err := e.begin(ctx, r)
	must(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	if response.StatusCode != http.StatusOK {
		return refusedStream(t, response, cancel)
	}

	// The gzip header is read with the first event, since it may not be sent sooner.
	body := sync.OnceValues(func() (*bufio.Reader, error) {
		if response.Header.Get("Content-Encoding") != "gzip" {
			return bufio.NewReader(response.Body), nil
		}
		unzipped, err := gzip.NewReader(response.Body)
		return bufio.NewReader(unzipped), err
	})
	protobuf := strings.HasPrefix(response.Header.Get("Content-Type"), protobufType)
	return &stream{
		answer: answer{status: response.StatusCode, header: response.Header},
		close:  cancel,
		read: func() (event, error) {
			reader, err := body()
			if err != nil {
				return event{}, err
			}
			frame, err := proxy.ReadFrame(reader, protobuf)
			return parseEvent(frame, protobuf), err
		},
	}
}

// watchOverWebSocket needs an endpoint that speaks HTTP/1.1.
func (e *endpoint) watchOverWebSocket(t testing.TB, r request) *stream {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(patience, cancel).Stop()
	header := r.withHeader("Origin", "https://dashboard.example.com").header
	protocols := header.Values("Sec-WebSocket-Protocol")
	conn, response, err := websocket.Dial(ctx, e.config.Host+r.uri(), &websocket.DialOptions{
		HTTPClient: e.client, HTTPHeader: header, Subprotocols: protocols,
	})
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return refusedStream(t, response, cancel)
	}
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return &stream{
		answer: answer{status: response.StatusCode, header: response.Header},
		close:  cancel,
		read: func() (event, error) {
			kind, frame, err := conn.Read(ctx)
			if websocket.CloseStatus(err) == websocket.StatusNormalClosure {
				err = io.EOF
			}
			return parseEvent(frame, kind == websocket.MessageBinary), err
		},
	}
}

func refusedStream(t testing.TB, response *http.Response, cancel context.CancelFunc) *stream {
	t.Helper()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	refusal := answer{status: response.StatusCode, header: response.Header, body: body}
	return &stream{answer: refusal, close: cancel, read: func() (event, error) {
		return event{}, fmt.Errorf("the watch was refused with %s", refusal)
	}}
}

// next returns the next event, or io.EOF when the watch has ended cleanly.
func (s *stream) next() (event, error) {
	defer time.AfterFunc(patience, s.close).Stop()
	return s.read()
}

// nextChange is next without the periodic bookmarks, which may come at any time.
func (s *stream) nextChange() (event, error) {
	defer time.AfterFunc(patience, s.close).Stop()
	for {
		if e, err := s.read(); err != nil || e.String() != string(watch.Bookmark) {
			return e, err
		}
	}
}

// expect reads one event for each description, and returns them.
func (s *stream) expect(t testing.TB, want ...string) []event {
	t.Helper()
	var events []event
	for _, description := range want {
		e, err := s.nextChange()
		if err != nil || e.String() != description {
			t.Fatalf("watch from %q: after %q got %q (error: %v), want %q\n%.600s", s.source(), events, e, err, description, e.object)
		}
		events = append(events, e)
	}
	return events
}

// state reads the initial events and the bookmark that ends them.
func (s *stream) state(t testing.TB) []event {
	t.Helper()
	var events []event
	for {
		e, err := s.next()
		if err != nil {
			t.Fatalf("watch from %q: the initial state stopped after %q: %v", s.source(), events, err)
		}
		if events = append(events, e); e.String() == endOfState {
			return events
		}
	}
}

// rest reads until the watch ends, which it must do cleanly.
func (s *stream) rest(t testing.TB) []event {
	t.Helper()
	var events []event
	for {
		e, err := s.next()
		if errors.Is(err, io.EOF) {
			return events
		}
		if err != nil {
			t.Fatalf("watch from %q: no clean end after %q: %v", s.source(), events, err)
		}
		events = append(events, e)
	}
}

func (s *stream) expectEnd(t testing.TB) {
	t.Helper()
	if e, err := s.nextChange(); !errors.Is(err, io.EOF) {
		t.Fatalf("watch from %q: got %q (error: %v), want a clean end", s.source(), e, err)
	}
}
