package bulkclient

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

const (
	// silenceTimeout is how a half-open socket is found out. The server speaks every 30 s.
	silenceTimeout = 75 * time.Second
	// maxRequestFrame is the protocol's limit.
	maxRequestFrame = 256 << 10
	// maxMessageFrame is far above any object that etcd stores.
	maxMessageFrame = 64 << 20
)

// errSocketLost is the error of a broken connection, after which client-go tries
// a request again and ends a watch without complaint.
var errSocketLost = io.ErrUnexpectedEOF

// A socket is one WebSocket and the channels on it. It takes requests from the
// start, and sends them once it is connected.
type socket struct {
	stop     context.CancelFunc
	sendable wakeup.Signal
	done     chan struct{} // closed once err is set

	mu      sync.Mutex // guards the fields below
	err     error
	lastID  int64
	outbox  [][]byte           // frames
	opening map[int64]*channel // by request ID
	open    map[int64]*channel // by channel number
}

func newSocket(stop context.CancelFunc) *socket {
	return &socket{
		stop: stop, sendable: wakeup.New(), done: make(chan struct{}),
		opening: map[int64]*channel{}, open: map[int64]*channel{},
	}
}

// watch answers r from a new channel. It calls release when that no longer needs
// the socket.
func (s *socket) watch(r *http.Request, w *v1alpha1.Watch, release func()) (*http.Response, error) {
	c := newChannel(StartsWithState(&w.Selector.Options))
	c.detach = func() {
		s.closeChannel(c)
		release()
	}
	answer, err := s.openChannel(r.Context(), c, w)
	if err == nil && answer.Status == nil {
		return streamResponse(r, c), nil
	}
	c.detach()
	switch {
	case err != nil:
		return nil, err
	case answer.Status.Code == http.StatusNotAcceptable: // such as CBOR
		return nil, errOrdinary
	default:
		return refusalResponse(r, answer.Status), nil
	}
}

func (s *socket) openChannel(ctx context.Context, c *channel, w *v1alpha1.Watch) (*v1alpha1.Response, error) {
	if err := s.request(c, w); err != nil {
		return nil, err
	}
	select {
	case answer := <-c.answer:
		return answer, nil
	case <-s.done:
		return nil, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *socket) request(c *channel, w *v1alpha1.Watch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if !s.enqueue(&v1alpha1.Request{Watch: w}) {
		return errOrdinary
	}
	c.requestID = s.lastID
	s.opening[c.requestID] = c
	return nil
}

// closeChannel makes the socket forget c, and the server too if it still serves it.
func (s *socket) closeChannel(c *channel) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opening[c.requestID] == c {
		s.opening[c.requestID] = nil // closed when its number is known
	} else if s.open[c.number] == c {
		delete(s.open, c.number)
		s.enqueue(&v1alpha1.Request{CloseWatch: &v1alpha1.CloseWatch{Channel: c.number}})
	}
}

// enqueue numbers a request, and reports whether it fits in a frame. It requires s.mu.
func (s *socket) enqueue(r *v1alpha1.Request) bool {
	s.lastID++
	r.ID = s.lastID
	encoded := frames.Protobuf.AppendRequest(nil, r)
	if len(encoded) > maxRequestFrame {
		return false
	}
	if last := len(s.outbox) - 1; last >= 0 && len(s.outbox[last])+len(encoded) <= maxRequestFrame {
		s.outbox[last] = append(s.outbox[last], encoded...)
	} else {
		s.outbox = append(s.outbox, encoded)
	}
	s.sendable.Raise()
	return true
}

// run serves the socket until it breaks or is stopped. It calls ending before any
// channel hears of that.
func (s *socket) run(ctx context.Context, conn *websocket.Conn, ending func()) {
	var sender sync.WaitGroup
	sender.Go(func() {
		defer s.stop()
		s.send(ctx, conn)
	})
	err := s.receive(ctx, conn)
	klog.Background().V(4).Info("Bulk socket closed", "err", err)

	ending()
	s.fail(errSocketLost)
	s.stop()
	_ = conn.CloseNow()
	sender.Wait()
}

func (s *socket) send(ctx context.Context, conn *websocket.Conn) {
	for {
		select {
		case <-s.sendable:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		queued := s.outbox
		s.outbox = nil
		s.mu.Unlock()
		for _, frame := range queued {
			if conn.Write(ctx, websocket.MessageBinary, frame) != nil {
				return
			}
		}
	}
}

func (s *socket) receive(ctx context.Context, conn *websocket.Conn) error {
	conn.SetReadLimit(maxMessageFrame)
	for {
		messages, err := readMessages(ctx, conn)
		if err != nil {
			return err
		}
		for _, m := range messages {
			switch {
			case m.Response != nil && m.Response.RequestID == 0:
				// Some watch would wait for its answer for ever.
				return fmt.Errorf("the server could not read a request: %v", m.Response.Status)
			case m.Response != nil:
				s.answer(m.Response)
			case m.Event != nil:
				s.deliver(ctx, &m)
			}
		}
	}
}

func readMessages(ctx context.Context, conn *websocket.Conn) ([]v1alpha1.Message, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	_, frame, err := conn.Read(ctx)
	if err != nil {
		return nil, err
	}
	return frames.Protobuf.Messages(frame)
}

func (s *socket) answer(r *v1alpha1.Response) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, isWatch := s.opening[r.RequestID]
	delete(s.opening, r.RequestID)
	switch {
	case c != nil:
		if r.Status == nil {
			c.number, c.framing = r.Channel, framingOf(r.MediaType)
			s.open[c.number] = c
		}
		c.answer <- r
	case isWatch && r.Status == nil:
		s.enqueue(&v1alpha1.Request{CloseWatch: &v1alpha1.CloseWatch{Channel: r.Channel}})
	}
}

func (s *socket) deliver(ctx context.Context, m *v1alpha1.Message) {
	isLast := m.Event.Type == string(watch.Error)
	s.mu.Lock()
	c := s.open[m.Channel]
	if isLast {
		delete(s.open, m.Channel)
	}
	s.mu.Unlock()

	switch {
	case c == nil: // sent before the server heard of the close
	case isLast:
		c.endWith(decodeStatus(m.Event.Object.Raw))
	default:
		c.push(ctx, m.Event)
	}
}

// fail ends the watches that are waiting with err, and the open channels after
// the events that they hold.
func (s *socket) fail(err error) {
	s.mu.Lock()
	open := s.open
	s.err, s.open, s.opening, s.outbox = err, nil, nil, nil
	s.mu.Unlock()

	close(s.done)
	for _, c := range open {
		c.end(nil, err)
	}
}
