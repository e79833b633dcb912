package bulk

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	// turnSize is how many events a channel may send before the next has its turn.
	turnSize = 16
	// maxOrders bounds the responses that are yet to be written. Beyond it the socket is not read.
	maxOrders         = 32
	keepAliveInterval = 30 * time.Second
)

// A batch is the memory for one round of sending. An idle socket has none.
type batch struct {
	events  [turnSize]wire.Event
	encoded []byte
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// A channel is one watch on a socket. It has no goroutine.
type channel struct {
	writer *channelWriter
	watch  *reads.Watch
	number int64 // zero until its response has been written, and once it has ended
	ready  bool  // whether it is in writer.ready; guarded by writer.mu

	memory int64 // what it has taken from the budget
	// readAhead, of a forwarded channel, is what piles up while the channel waits for its turn.
	readAhead atomic.Pointer[budget.Backlog]
}

func (c *channel) wake() {
	if backlog := c.readAhead.Load(); backlog != nil {
		backlog.Hold(routes.ReadAheadMemory)
	}
	w := c.writer
	w.mu.Lock()
	if !c.ready {
		c.ready = true
		w.ready = append(w.ready, c)
	}
	w.mu.Unlock()
	w.woken.Raise()
}

// An order has the writer respond to a request. It has one of open, close and refusal.
type order struct {
	id        int64
	open      *channel
	mediaType string
	close     *v1alpha1.CloseWatch
	refusal   error
}

// A channelWriter writes all that a socket sends. Being the only one to do so, and
// to use the channels' watches, is what keeps responses and events in order.
type channelWriter struct {
	response *routes.Response // counts the events
	conn     *routes.Socket
	protocol frames.Protocol
	release  func(memory int64) // called once for each channel that it was ordered to open
	orders   chan order
	woken    wakeup.Signal
	leaving  atomic.Bool

	mu    sync.Mutex // guards ready
	ready []*channel // those that may have something to send, in the order of their turns

	// Only run uses these.
	open       map[int64]*channel
	lastNumber int64
	spare      []*channel // the memory of the next ready
	batch      *batch     // during a round; encoded is the frame being built
	sentAt     time.Time
	err        error // of the first write that failed
}

func newChannelWriter(response *routes.Response, conn *routes.Socket, protocol frames.Protocol, release func(int64)) *channelWriter {
	return &channelWriter{
		response: response, conn: conn, protocol: protocol, release: release,
		orders: make(chan order, maxOrders), woken: wakeup.New(), open: map[int64]*channel{}, sentAt: time.Now(),
	}
}

// submit waits until the writer has room for an order, or ctx ends.
func (w *channelWriter) submit(ctx context.Context, o order) {
	select {
	case w.orders <- o:
		w.woken.Raise()
	case <-ctx.Done():
		w.drop(o.open)
	}
}

func (w *channelWriter) refuse(ctx context.Context, id int64, err error) {
	w.submit(ctx, order{id: id, refusal: err})
}

// Leave ends every channel after a bookmark, and closes the socket.
func (w *channelWriter) Leave() {
	w.leaving.Store(true)
	w.woken.Raise()
}

// run writes until ctx ends, a write fails, the credential expires or it is told to leave.
func (w *channelWriter) run(ctx context.Context, expiry time.Time) {
	// One channel to wait on is markedly cheaper for each event than a select is.
	defer context.AfterFunc(ctx, w.woken.Raise)()
	if !expiry.IsZero() {
		defer time.AfterFunc(time.Until(expiry), w.woken.Raise).Stop()
	}
	quiet := time.AfterFunc(keepAliveInterval, w.woken.Raise)
	defer quiet.Stop()

	for quietAt := w.sentAt.Add(keepAliveInterval); w.err == nil; {
		<-w.woken
		switch now := time.Now(); {
		case ctx.Err() != nil:
			return
		case !expiry.IsZero() && !now.Before(expiry):
			w.closeAll(v1alpha1.CloseCredentialExpired, "the credential has expired")
			return
		case w.leaving.Load():
			w.closeAll(websocket.StatusGoingAway, "this replica is shutting down")
			return
		case now.Before(quietAt):
			w.round(w.serveReady)
		default:
			w.round(func() {
				if w.serveReady(); now.Sub(w.sentAt) >= keepAliveInterval {
					w.send(&v1alpha1.Message{})
				}
			})
			quietAt = w.sentAt.Add(keepAliveInterval)
			quiet.Reset(time.Until(quietAt))
		}
	}
}

// round writes what produce sends, together.
func (w *channelWriter) round(produce func()) {
	w.batch, _ = batches.Get().(*batch)
	w.batch.encoded = w.batch.encoded[:0]
	produce()
	if w.endFrame(); w.err == nil {
		w.err = w.conn.Flush()
	}
	if cap(w.batch.encoded) <= 4*routes.SocketWriteSize { // or a small round would hold what a large object needed
		batches.Put(w.batch)
	}
	w.batch = nil
}

// serveReady carries out the waiting orders, and gives each ready channel a turn.
func (w *channelWriter) serveReady() {
	w.obeyOrders()

	w.mu.Lock()
	ready := w.ready
	w.ready = w.spare
	for _, c := range ready {
		c.ready = false
	}
	w.mu.Unlock()

	for _, c := range ready {
		if c.number != 0 && w.err == nil {
			w.turn(c)
		}
	}
	clear(ready)
	w.spare = ready[:0]
}

func (w *channelWriter) obeyOrders() {
	for range len(w.orders) {
		o := <-w.orders
		response := v1alpha1.Response{RequestID: o.id, MediaType: o.mediaType}
		switch {
		case o.open != nil:
			w.lastNumber++
			o.open.number, w.open[w.lastNumber], response.Channel = w.lastNumber, o.open, w.lastNumber
			o.open.wake()
		case o.close != nil && w.open[o.close.Channel] != nil:
			response.Channel = o.close.Channel
			w.drop(w.open[o.close.Channel])
		case o.close != nil:
			unknown := apierrors.NewNotFound(schema.GroupResource{Resource: "channel"}, strconv.FormatInt(o.close.Channel, 10))
			response.Status = responsewriters.ErrorToAPIStatus(unknown)
		default:
			response.Status = responsewriters.ErrorToAPIStatus(o.refusal)
		}
		w.send(&v1alpha1.Message{Response: &response})
	}
}

// turn sends a few events of a channel.
func (w *channelWriter) turn(c *channel) {
	events, open := c.watch.Next(w.batch.events[:0:turnSize])
	full := reads.IsFullBatch(events, turnSize)
	if backlog := c.readAhead.Load(); backlog != nil && !full {
		backlog.Clear()
	}
	if !open && (len(events) == 0 || events[len(events)-1].Type != watch.Error) {
		events = append(events, channelEnded(c.watch))
	}
	for _, e := range events {
		w.send(&v1alpha1.Message{Channel: c.number, Event: &metav1.WatchEvent{Type: string(e.Type), Object: runtime.RawExtension{Raw: e.Object}}})
	}
	w.response.CountEvents(len(events))
	clear(w.batch.events[:turnSize])

	if !open {
		w.drop(c)
	} else if full {
		c.wake()
	}
}

func channelEnded(w *reads.Watch) wire.Event {
	if err := w.Broken(); err != nil {
		return w.Framing.ErrorEvent(*responsewriters.ErrorToAPIStatus(err))
	}
	return w.Framing.ErrorEvent(metav1.Status{
		Status:  metav1.StatusFailure,
		Code:    http.StatusRequestTimeout,
		Reason:  v1alpha1.ReasonChannelEnded,
		Message: fmt.Sprintf("the channel has ended because %s; watch again from the last resourceVersion", w.Ending()),
	})
}

func (w *channelWriter) send(m *v1alpha1.Message) {
	w.batch.encoded = w.protocol.AppendMessage(w.batch.encoded, m)
	if !w.protocol.Binary() || len(w.batch.encoded) >= routes.SocketWriteSize {
		w.endFrame()
	}
	w.sentAt = time.Now()
}

func (w *channelWriter) endFrame() {
	if len(w.batch.encoded) > 0 && w.err == nil {
		w.err = w.conn.Send(w.batch.encoded, w.protocol.Binary())
	}
	w.batch.encoded = w.batch.encoded[:0]
}

func (w *channelWriter) closeAll(code websocket.StatusCode, reason string) {
	w.round(func() {
		w.obeyOrders()
		for _, c := range w.open {
			c.watch.Leave()
			w.turn(c)
		}
	})
	if w.err == nil {
		_ = w.conn.Close(code, reason)
	}
}

// drop releases a channel, or does nothing given nil. Only run may drop an open one.
func (w *channelWriter) drop(c *channel) {
	if c == nil {
		return
	}
	if c.number != 0 {
		delete(w.open, c.number)
		c.number = 0
	}
	c.watch.Stop()
	if backlog := c.readAhead.Load(); backlog != nil {
		backlog.Close()
	}
	w.release(c.memory)
}

// discard releases every channel, once run has returned and nobody submits orders.
func (w *channelWriter) discard() {
	for range len(w.orders) {
		w.drop((<-w.orders).open)
	}
	for _, c := range w.open {
		w.drop(c)
	}
}
