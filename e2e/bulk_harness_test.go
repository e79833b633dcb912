package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// startBulkGateway is startGateway with the shared gateway's certificate, since
// making a key is much of the cost of a start.
func startBulkGateway(t testing.TB, options gateway.Options) *runningGateway {
	t.Helper()
	options.CertDir = filepath.Dir(shared.CAFile())
	return startGateway(t, options)
}

// operationOf returns the bulk operation that asks for the same as a plain request.
func operationOf(t testing.TB, r request) v1alpha1.GetOperation {
	t.Helper()
	u, err := url.Parse(r.uri())
	must(t, err)
	paths := apirequest.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := paths.NewRequestInfo(&http.Request{Method: r.method, URL: &url.URL{Path: r.path}})
	must(t, err)

	op := v1alpha1.GetOperation{Namespace: info.Namespace, Name: info.Name}
	op.Resource = metav1.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}
	must(t, metav1.Convert_url_Values_To_v1_ListOptions(new(u.Query()), &op.Options, nil))
	op.Options.Watch = false
	return op
}

func bulkGetOf(t testing.TB, plain ...request) request {
	t.Helper()
	body := v1alpha1.BulkGetOperation{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BulkGetOperationKind}}
	for _, r := range plain {
		body.Operations = append(body.Operations, operationOf(t, r))
	}
	encoded, err := json.Marshal(body)
	must(t, err)
	return writeOf(http.MethodPost, v1alpha1.Path, string(encoded))
}

// results returns the results of a bulk get, each in the shape of the answer to a plain
// request.
func (a answer) results(t testing.TB, count int) (results []answer) {
	t.Helper()
	a.expectStatus(t, http.StatusOK)
	if !gjson.ValidBytes(a.body) || a.body.get(atKind) != v1alpha1.BulkGetResultKind || a.body.get(atAPIVersion) != v1alpha1.APIVersion {
		t.Fatalf("got %s, want a BulkGetResult", a)
	}
	for _, result := range gjson.GetBytes(a.body, "results").Array() {
		switch object, status := result.Get("object"), result.Get("status"); {
		case object.Exists() == status.Exists():
			t.Fatalf("got the result %.600s, want an object or a status", result)
		case object.Exists():
			results = append(results, answer{status: http.StatusOK, body: document(object.Raw + "\n")})
		default:
			results = append(results, answer{status: int(status.Get("code").Int()), body: document(status.Raw + "\n")})
		}
	}
	if len(results) != count {
		t.Fatalf("got %d results, want %d", len(results), count)
	}
	return results
}

// sameInBulk requires the results of one bulk get to be kube-apiserver's answers to the plain requests.
func (p pair) sameInBulk(t testing.TB, plain ...request) {
	t.Helper()
	answers := map[string]answer{}
	for i, got := range p.gateway.do(t, bulkGetOf(t, plain...)).results(t, len(plain)) {
		r := plain[i]
		want, asked := answers[r.uri()]
		if !asked {
			want = p.direct.do(t, r)
			answers[r.uri()] = want
		}
		if err := documentsDiffer(r, want.body, got.body); err != nil {
			t.Errorf("operation %d, %s: %v", i, r, err)
		}
	}
}

// eachProtocol runs a parallel subtest for each subprotocol.
func eachProtocol(t *testing.T, test func(*testing.T, frames.Protocol)) {
	for _, protocol := range []frames.Protocol{frames.JSON, frames.Protobuf} {
		t.Run(protocol.Name(), func(t *testing.T) {
			t.Parallel()
			test(t, protocol)
		})
	}
}

// A bulkSocket is the WebSocket of a bulk watch. It reads only when asked to, and checks that
// every message comes in an order that the protocol allows.
type bulkSocket struct {
	// answer is the response to the handshake. If that was refused, no other field is set.
	answer
	conn     *websocket.Conn
	protocol frames.Protocol

	lastID    int64
	responses map[int64][]*v1alpha1.Response // not yet taken, by request
	channels  map[int64]*socketChannel
	// arrivals has the channel number of every event so far, in the order of arrival.
	arrivals []int64
}

type socketChannel struct {
	events []event // not yet taken
	ended  bool
}

// dialBulk offers the given subprotocols. The caller must be pointed at the server.
func dialBulk(t testing.TB, caller *rest.Config, header http.Header, offered ...string) *bulkSocket {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	conn, response, err := websocket.Dial(ctx, caller.Host+v1alpha1.Path+"?watch=1", &websocket.DialOptions{
		HTTPClient: connect(t, overHTTP1(caller)).client, HTTPHeader: header, Subprotocols: offered,
	})
	if response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return &bulkSocket{answer: refusedStream(t, response, cancel).answer}
	}
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return &bulkSocket{
		answer:    answer{status: response.StatusCode, header: response.Header},
		conn:      conn,
		protocol:  frames.Named(conn.Subprotocol()),
		responses: map[int64][]*v1alpha1.Response{},
		channels:  map[int64]*socketChannel{},
	}
}

func (g *runningGateway) socket(t testing.TB, caller *rest.Config, protocol frames.Protocol) *bulkSocket {
	t.Helper()
	s := dialBulk(t, g.configFor(caller), nil, protocol.Name())
	s.expectStatus(t, http.StatusSwitchingProtocols)
	return s
}

func frameType(binary bool) websocket.MessageType {
	if binary {
		return websocket.MessageBinary
	}
	return websocket.MessageText
}

func (s *bulkSocket) write(frame []byte, binary bool) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return s.conn.Write(ctx, frameType(binary), frame)
}

// send returns the ID that it gave the request.
func (s *bulkSocket) send(t testing.TB, r v1alpha1.Request) int64 {
	t.Helper()
	s.lastID++
	r.ID = s.lastID
	must(t, s.write(s.protocol.AppendRequest(nil, &r), s.protocol.Binary()))
	return r.ID
}

// readFrame reads one frame, and keeps each of its messages until a test asks for it.
func (s *bulkSocket) readFrame() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	kind, frame, err := s.conn.Read(ctx)
	if err != nil {
		return err
	}
	if kind != frameType(s.protocol.Binary()) {
		return fmt.Errorf("got a frame of the type %v", kind)
	}
	messages, err := s.protocol.Messages(frame)
	for _, m := range messages {
		err = errors.Join(err, s.file(m))
	}
	return err
}

func (s *bulkSocket) file(m v1alpha1.Message) error {
	if m.Event != nil {
		e, c := event{kind: watch.EventType(m.Event.Type), object: m.Event.Object.Raw}, s.channels[m.Channel]
		if c == nil || c.ended {
			return fmt.Errorf("got %q on channel %d, which is not open", e, m.Channel)
		}
		c.events, c.ended = append(c.events, e), e.kind == watch.Error
		s.arrivals = append(s.arrivals, m.Channel)
		return nil
	}
	r := m.Response
	if r == nil {
		return nil
	}
	s.responses[r.RequestID] = append(s.responses[r.RequestID], r)
	switch c := s.channels[r.Channel]; {
	case r.Channel == 0 && r.Status != nil:
	case r.Status == nil && r.Channel == int64(len(s.channels))+1:
		s.channels[r.Channel] = &socketChannel{}
	case r.Status == nil && c != nil && !c.ended:
		c.ended = true // by a closeWatch
	default:
		return fmt.Errorf("got the response %+v, want a status, the next channel or an open one", r)
	}
	return nil
}

func (s *bulkSocket) response(t testing.TB, id int64) *v1alpha1.Response {
	t.Helper()
	for len(s.responses[id]) == 0 {
		must(t, s.readFrame())
	}
	r := s.responses[id][0]
	s.responses[id] = s.responses[id][1:]
	return r
}

func (s *bulkSocket) expectRefused(t testing.TB, id int64, code int32, naming string) {
	t.Helper()
	if r := s.response(t, id); r.Status == nil || r.Status.Code != code || !strings.Contains(r.Status.Message, naming) {
		t.Errorf("got channel %d and %v, want status %d with %q", r.Channel, r.Status, code, naming)
	}
}

// ask requests a channel that watches the same as a plain watch request.
func (s *bulkSocket) ask(t testing.TB, r request) int64 {
	t.Helper()
	return s.send(t, v1alpha1.Request{Watch: &v1alpha1.Watch{Selector: operationOf(t, r), Accept: r.header.Get("Accept")}})
}

func (s *bulkSocket) askToClose(t testing.TB, number int64) int64 {
	t.Helper()
	return s.send(t, v1alpha1.Request{CloseWatch: &v1alpha1.CloseWatch{Channel: number}})
}

// A bulkChannel is a channel that is read like any other watch.
type bulkChannel struct {
	*stream
	number    int64
	mediaType string
}

func (s *bulkSocket) open(t testing.TB, r request) bulkChannel {
	t.Helper()
	return s.opened(t, s.ask(t, r))
}

func (s *bulkSocket) opened(t testing.TB, id int64) bulkChannel {
	t.Helper()
	r := s.response(t, id)
	if r.Status != nil {
		t.Fatalf("request %d was refused with %v", id, r.Status)
	}
	c := s.channels[r.Channel]
	return bulkChannel{number: r.Channel, mediaType: r.MediaType, stream: &stream{
		close: func() { _ = s.conn.CloseNow() },
		read: func() (event, error) {
			for len(c.events) == 0 {
				if c.ended {
					return event{}, io.EOF
				}
				if err := s.readFrame(); err != nil {
					return event{}, err
				}
			}
			e := c.events[0]
			c.events = c.events[1:]
			return e, nil
		},
	}}
}

// beside opens the same watch on kube-apiserver, and pairs it with the channel for comparison.
// If the request names no form, that watch asks for the socket's default one.
func (s *bulkSocket) beside(t testing.TB, direct *endpoint, r request) streamPair {
	t.Helper()
	channel := s.open(t, r)
	if r.header.Get("Accept") == "" && s.protocol.Binary() {
		r = r.in(wholeProtobuf)
	}
	plain := direct.watch(t, r)
	framed := plain.read
	plain.read = func() (event, error) {
		e, err := framed()
		e.frame = nil // only the objects are alike
		return e, err
	}
	return streamPair{request: r, direct: plain, gateway: channel.stream}
}

// expectClosed reads what is left, and then requires a close code.
func (s *bulkSocket) expectClosed(t testing.TB, want websocket.StatusCode) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if err := s.readFrame(); websocket.CloseStatus(err) == want {
			return
		} else if err != nil {
			t.Fatalf("the socket ended with %v, want the close code %d", err, want)
		}
	}
	t.Fatalf("the socket is still open, want the close code %d", want)
}

// expectEnded requires the channel's last event, and that it says why with this code and reason.
func (c bulkChannel) expectEnded(t testing.TB, code int, reason metav1.StatusReason) {
	t.Helper()
	status := c.expect(t, fmt.Sprint("ERROR ", code))[0].object
	if got := status.get(location{"reason", []protowire.Number{2, 4}}); got != string(reason) || status.get(atKind) != "Status" {
		t.Errorf("the channel ended with %s, want a Status with the reason %s", status, reason)
	}
}
