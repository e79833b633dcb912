package bulk_test

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
)

// A script is a server in memory whose every message the test chooses. It is for
// what a real gateway cannot be made to do on cue, and for tests in synctest's time.
// Its connections have no buffer, so a send returns once the client has read it.
type script struct {
	t        *testing.T
	conns    chan net.Conn
	closed   chan struct{}
	requests chan *scriptedChannel
	plain    chan *http.Request // watches that came as ordinary requests

	down           atomic.Bool  // refuses connections
	handshakeCode  atomic.Int32 // answers every handshake, if set
	token          atomic.Value // the only one that is accepted, if set
	dials, sockets atomic.Int32 // so far, and open
	handshakes     atomic.Int32
}

// scripted runs a test in a synctest bubble, and then waits for unused sockets to close.
func scripted(t *testing.T, test func(*testing.T, *script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{
			t: t, conns: make(chan net.Conn), closed: make(chan struct{}),
			requests: make(chan *scriptedChannel, 1000), plain: make(chan *http.Request, 1000),
		}
		server := &http.Server{Handler: s}
		go func() { _ = server.Serve(s) }()
		t.Cleanup(func() {
			time.Sleep(2 * time.Second)
			if open := s.sockets.Load(); open != 0 {
				t.Errorf("%d sockets outlived their watches", open)
			}
			_ = server.Close()
		})
		test(t, s)
	})
}

func (s *script) config() *rest.Config {
	return &rest.Config{Host: "http://127.0.0.1", Dial: s.dial, Proxy: http.ProxyURL(nil)}
}

func (s *script) dial(context.Context, string, string) (net.Conn, error) {
	s.dials.Add(1)
	if s.down.Load() {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	}
	near, far := net.Pipe()
	select {
	case s.conns <- far:
		return near, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *script) Accept() (net.Conn, error) {
	select {
	case conn := <-s.conns:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *script) Close() error   { close(s.closed); return nil }
func (s *script) Addr() net.Addr { return &net.TCPAddr{} }

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isHandshake := strings.HasSuffix(r.URL.Path, v1alpha1.Path)
	if isHandshake {
		s.handshakes.Add(1)
	}
	token, _ := s.token.Load().(string)
	switch code := int(s.handshakeCode.Load()); {
	case token != "" && r.Header.Get("Authorization") != "Bearer "+token:
		w.WriteHeader(http.StatusUnauthorized)
	case !isHandshake:
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		_ = http.NewResponseController(w).Flush()
		s.plain <- r
		<-r.Context().Done()
	case code != 0:
		w.WriteHeader(code)
	default:
		s.serveSocket(w, r)
	}
}

func (s *script) serveSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{v1alpha1.ProtobufProtocol}})
	if err != nil {
		s.t.Errorf("accepting a socket: %v", err)
		return
	}
	conn.SetReadLimit(256 << 10)
	s.sockets.Add(1)
	defer s.sockets.Add(-1)

	socket := &scriptedSocket{Conn: conn, handshake: r}
	defer socket.cut()
	for {
		_, frame, err := conn.Read(context.Background())
		if err != nil {
			return
		}
		for request, err := range frames.Protobuf.Requests(frame) {
			switch {
			case err != nil:
				s.t.Errorf("the client sent a malformed request: %v", err)
			case request.Watch != nil:
				s.requests <- &scriptedChannel{socket: socket, id: request.ID, Watch: request.Watch}
			default:
				socket.closedChannels.Store(request.CloseWatch.Channel, true)
			}
		}
	}
}

// next returns the next watch that the client asks for, unanswered.
func (s *script) next() *scriptedChannel { return <-s.requests }

// idle requires that the client asks for no watch, however long it is given.
func (s *script) idle() {
	s.t.Helper()
	select {
	case c := <-s.requests:
		s.t.Errorf("the client asked for another watch: %+v", c.Selector)
	case <-time.After(time.Minute):
	}
}

type scriptedSocket struct {
	*websocket.Conn
	handshake      *http.Request
	closedChannels sync.Map
}

// send ignores the error of a closed socket. A test observes that through the client.
func (s *scriptedSocket) send(m v1alpha1.Message) {
	_ = s.Write(context.Background(), websocket.MessageBinary, frames.Protobuf.AppendMessage(nil, &m))
}

func (s *scriptedSocket) cut() { _ = s.CloseNow() }

// A scriptedChannel is a watch as the server sees it.
type scriptedChannel struct {
	*v1alpha1.Watch
	socket *scriptedSocket
	id     int64
}

// number returns the channel's number. It differs from the ID of the request, so that a client
// that confuses the two fails.
func (c *scriptedChannel) number() int64 { return c.id + 1000 }

func (c *scriptedChannel) accept() *scriptedChannel {
	c.socket.send(v1alpha1.Message{Response: &v1alpha1.Response{RequestID: c.id, Channel: c.number(), MediaType: runtime.ContentTypeJSON}})
	return c
}

func (c *scriptedChannel) refuse(status metav1.Status) {
	c.socket.send(v1alpha1.Message{Response: &v1alpha1.Response{RequestID: c.id, Status: &status}})
}

func (c *scriptedChannel) wasClosed() bool {
	synctest.Wait()
	_, closed := c.socket.closedChannels.Load(c.number())
	return closed
}

func (c *scriptedChannel) sendRaw(event watch.EventType, object []byte) {
	c.socket.send(v1alpha1.Message{Channel: c.number(), Event: &metav1.WatchEvent{Type: string(event), Object: runtime.RawExtension{Raw: object}}})
}

// send takes events as describe prints them: "ADDED a 5", "BOOKMARK 7" or "BOOKMARK 7 marker".
func (c *scriptedChannel) send(events ...string) {
	for _, event := range events {
		words := strings.Fields(event)
		object := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}}
		if words[0] != string(watch.Bookmark) {
			object.Name, object.ResourceVersion = words[1], words[2]
		} else if object.ResourceVersion = words[1]; len(words) > 2 {
			object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		}
		raw, _ := json.Marshal(object)
		c.sendRaw(watch.EventType(words[0]), raw)
	}
}

func (c *scriptedChannel) end(status metav1.Status) {
	raw, _ := json.Marshal(status)
	c.sendRaw(watch.Error, raw)
}

func failure(code int32) metav1.Status {
	status := metav1.Status{Status: metav1.StatusFailure, Code: code, Message: http.StatusText(int(code))}
	if code == http.StatusRequestTimeout {
		status.Reason = v1alpha1.ReasonChannelEnded
	}
	return status
}

// opened runs a call that opens a watch, and accepts its channel.
func opened[T any](s *script, open func() (T, error)) (T, *scriptedChannel) {
	s.t.Helper()
	accepted := make(chan *scriptedChannel, 1)
	go func() { accepted <- s.next().accept() }()
	w, err := open()
	must(s.t, err)
	return w, <-accepted
}
