package bulk

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/net/http/httpguts"
	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

const (
	maxChannels  = 20_000
	maxFrameSize = 256 << 10
	// maxOpeners is how many of a socket's channels may be waiting for a review, a
	// fill or a proof at once. Further requests queue, and then share those.
	maxOpeners = 8
	// maxQueuedSize bounds the bytes of a socket's queued requests. Beyond it
	// the socket is not read until the queue has shrunk.
	maxQueuedSize = 8 << 20
	// channelMemory is what a channel takes beside its selectors, in bytes.
	channelMemory = 2 << 10
)

// A bulkSocket is one bulk watch. One goroutine reads requests, a few open channels
// while there are some to open, and the writer alone uses the watches behind them.
type bulkSocket struct {
	server   *routes.Server
	request  bulkRequest
	flow     string
	conn     *routes.Socket
	protocol frames.Protocol
	writer   *channelWriter

	openers sync.WaitGroup
	room    *semaphore.Weighted // for maxQueuedSize

	mu       sync.Mutex // guards the fields below
	queue    []opening
	opening  int   // running openers
	channels int   // open, or on their way
	requests int64 // watch requests so far
}

// An opening is a watch request in the queue.
type opening struct {
	id, number int64
	watch      *v1alpha1.Watch
	arrived    time.Time
	size       int64
	oneOfMany  bool // whether many others were still queued when its turn came
}

// memory returns what the channel counts for, from when it is asked for until it ends.
func (o opening) memory() int64 { return channelMemory + o.size*routes.ParsedMemory }

// serveSocket serves a socket, or returns why the request for one is refused.
func (a *API) serveSocket(w *routes.Response, r *reads.Request) error {
	var protocol frames.Protocol
	for _, name := range routes.OfferedProtocols(r.Request) {
		if protocol = frames.Named(name); protocol != nil {
			break
		}
	}
	switch {
	case protocol == nil || !wsstream.IsWebSocketRequest(r.Request):
		return apierrors.NewBadRequest(fmt.Sprintf("a bulk watch is a WebSocket with the subprotocol %s or %s", v1alpha1.JSONProtocol, v1alpha1.ProtobufProtocol))
	case a.Server.Draining():
		return routes.ErrShuttingDown
	}
	flow := r.Caller.Flow()
	if err := a.Server.Watches.Take(flow); err != nil {
		return err
	}
	defer a.Server.Watches.Give(flow)
	if err := routes.TakeMemory(r); err != nil {
		return err
	}

	conn := w.AcceptSocket(r, []string{protocol.Name()})
	if conn == nil {
		return nil
	}
	request, cancel := a.newBulkRequest(w, r)
	b := &bulkSocket{server: a.Server, request: request, flow: flow, conn: conn, protocol: protocol, room: semaphore.NewWeighted(maxQueuedSize)}
	b.writer = newChannelWriter(w, conn, protocol, b.release)
	a.Server.Track(b.writer)
	defer a.Server.Untrack(b.writer)

	var reading sync.WaitGroup
	reading.Go(func() {
		defer cancel()
		b.read(request.ctx)
	})
	b.writer.run(request.ctx, r.Caller.Expires)
	cancel()
	_ = conn.CloseNow()
	reading.Wait()
	b.openers.Wait()
	b.writer.discard()
	return nil
}

func (b *bulkSocket) read(ctx context.Context) {
	// A frame is held until the client has sent all of it, and its requests have found room.
	backlog := b.request.Memory.NewBacklog()
	defer backlog.Close()
	for ; ; backlog.Clear() {
		messageType, message, err := b.conn.Reader(context.WithoutCancel(ctx)) // closing the socket ends it
		if err != nil {
			return
		}
		backlog.Hold(maxFrameSize)
		frame, err := io.ReadAll(io.LimitReader(message, maxFrameSize+1))
		backlog.Hold(int64(cap(frame)))
		if err == nil {
			_, err = io.Copy(io.Discard, message)
		}
		switch {
		case err != nil:
			return
		case len(frame) > maxFrameSize:
			b.server.CountOverLimit()
			b.writer.refuse(ctx, 0, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("kubefan's limit on a frame is %d bytes", maxFrameSize)))
		case (messageType == websocket.MessageBinary) != b.protocol.Binary():
			b.writer.refuse(ctx, 0, apierrors.NewBadRequest(fmt.Sprintf("the subprotocol %s has no frames of the type %v", b.protocol.Name(), messageType)))
		default:
			b.handle(ctx, frame)
		}
	}
}

func (b *bulkSocket) handle(ctx context.Context, frame []byte) {
	arrived := time.Now()
	for request, err := range b.protocol.Requests(frame) {
		switch {
		case err != nil:
			b.writer.refuse(ctx, request.ID, apierrors.NewBadRequest(fmt.Sprintf("malformed request: %v", err)))
		case request.CloseWatch != nil:
			b.writer.submit(ctx, order{id: request.ID, close: request.CloseWatch})
		default:
			if err := b.enqueue(ctx, opening{id: request.ID, watch: request.Watch, arrived: arrived, size: sizeOf(request.Watch)}); err != nil {
				b.writer.refuse(ctx, request.ID, err)
			}
		}
	}
}

// sizeOf returns the length of a request's strings.
func sizeOf(w *v1alpha1.Watch) int64 {
	op := &w.Selector
	return int64(len(w.Accept) + len(op.Namespace) + len(op.Name) + len(op.Node) + op.Resource.Size() + op.Options.Size())
}

func (b *bulkSocket) enqueue(ctx context.Context, o opening) error {
	if err := b.room.Acquire(ctx, o.size); err != nil {
		return routes.ErrShuttingDown
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var err error
	if b.channels == maxChannels {
		b.server.CountOverLimit()
		err = apierrors.NewTooManyRequests(fmt.Sprintf("the socket is at kubefan's limit of %d channels", maxChannels), 1)
	} else if err = b.server.Watches.Take(b.flow); err == nil {
		if err = b.request.Memory.Take(o.memory()); err != nil {
			b.server.Watches.Give(b.flow)
		}
	}
	if err != nil {
		b.room.Release(o.size)
		b.request.response.CountRefusal(b.request.Request, err)
		return err
	}

	b.channels++
	b.request.response.CountWatches(1)
	b.requests++
	o.number = b.requests
	b.queue = append(b.queue, o)
	if b.opening < maxOpeners {
		b.opening++
		b.openers.Go(b.openQueued)
	}
	return nil
}

// release gives back what enqueue took for a channel.
func (b *bulkSocket) release(memory int64) {
	b.request.Memory.Give(memory)
	b.server.Watches.Give(b.flow)
	b.request.response.CountWatches(-1)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.channels--
}

func (b *bulkSocket) openQueued() {
	ctx := b.request.ctx
	for o, ok := b.dequeue(); ok; o, ok = b.dequeue() {
		c, err := b.open(o)
		if err != nil {
			b.release(o.memory())
			b.writer.refuse(ctx, o.id, err)
			continue
		}
		opened := order{id: o.id, open: c}
		if o.watch.Accept != "" {
			opened.mediaType = c.watch.Framing.(wire.Encoding).MediaType()
		}
		b.writer.submit(ctx, opened)
	}
}

func (b *bulkSocket) dequeue() (opening, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queue) == 0 {
		b.queue = nil
		b.opening--
		return opening{}, false
	}
	o := b.queue[0]
	b.queue = b.queue[1:]
	o.oneOfMany = len(b.queue) >= manyOperations
	b.room.Release(o.size)
	return o, true
}

func (b *bulkSocket) open(o opening) (*channel, error) {
	if b.request.ctx.Err() != nil {
		return nil, routes.ErrShuttingDown
	}
	carried := []string{runtime.ContentTypeJSON}
	if b.protocol.Binary() {
		carried = []string{runtime.ContentTypeProtobuf, runtime.ContentTypeJSON}
	}
	if !httpguts.ValidHeaderFieldValue(o.watch.Accept) {
		return nil, apierrors.NewBadRequest("accept is not a valid header value")
	}
	r, err := b.request.plain(&o.watch.Selector, true, cmp.Or(o.watch.Accept, strings.Join(carried, ", ")), o.number, o.arrived)
	if err != nil {
		return nil, err
	}

	c := &channel{writer: b.writer, memory: o.memory()}
	r.Wake, r.OneOfMany = c.wake, o.oneOfMany
	answer := b.request.answer(r, b.request.api.Reads.Serve)
	if answer.Failure != nil {
		return nil, answer.Failure
	}
	if framing := answer.Watch.Framing; framing != wire.JSON && (framing != wire.Protobuf || !b.protocol.Binary()) {
		answer.Watch.Stop()
		return nil, negotiation.NewNotAcceptableError(carried)
	}
	if c.watch = answer.Watch; answer.Forwarded {
		r.Memory.Add(routes.RelayMemory)
		c.memory += routes.RelayMemory
		c.readAhead.Store(r.Memory.NewBacklog())
	}
	return c, nil
}
