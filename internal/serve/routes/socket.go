package routes

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/coder/websocket"

	"github.com/kubefan/kubefan/internal/serve/reads"
)

// SocketWriteSize is how much is gathered for one write to a socket.
const SocketWriteSize = 64 << 10

// A Socket is a WebSocket that gathers messages until it is flushed. Left to
// itself the library makes at least one TLS write for each, and that write is most
// of what an event costs.
type Socket struct {
	*websocket.Conn
	out *gatheringConn
}

// AcceptSocket upgrades a request, or answers it with an error and returns nil.
// It does not look at the origin.
func (w *Response) AcceptSocket(r *reads.Request, protocols []string) *Socket {
	out := &gatheringConn{response: w}
	conn, err := websocket.Accept(hijacker{w, out}, r.Request, &websocket.AcceptOptions{Subprotocols: protocols, InsecureSkipVerify: true})
	if err != nil {
		return nil
	}
	r.Memory.Add(socketMemory)
	conn.SetReadLimit(-1) // it would close the socket; each reader has its own
	return &Socket{conn, out}
}

// Send adds a message to those that the next Flush writes.
func (s *Socket) Send(message []byte, binary bool) error {
	if s.out.gather()+len(message) > SocketWriteSize {
		if err := s.Flush(); err != nil {
			return err
		}
		if len(message) < SocketWriteSize { // a larger one is written at once, without a copy
			s.out.gather()
		}
	}
	messageType := websocket.MessageText
	if binary {
		messageType = websocket.MessageBinary
	}
	return s.Write(context.Background(), messageType, message)
}

// Flush writes the messages that have been sent since the last time.
func (s *Socket) Flush() error { return s.out.flush() }

// A hijacker puts a gatheringConn between the library and the connection.
type hijacker struct {
	http.ResponseWriter
	out *gatheringConn
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(h.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	h.out.Conn = conn
	h.out.response.setSocket(conn)
	buffers.Writer.Reset(h.out)
	return h.out, buffers, nil
}

var gatherBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A gatheringConn holds back what is written between gather and flush. It fails a
// write that the client has not taken within the stall timeout.
type gatheringConn struct {
	net.Conn
	response *Response // of the request that was upgraded

	mu       sync.Mutex    // orders writes, and guards the fields below
	gathered *bytes.Buffer // nil outside gather and flush
	stalled  bool
}

// gather returns how much has been gathered so far.
func (c *gatheringConn) gather() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered == nil {
		c.gathered, _ = gatherBuffers.Get().(*bytes.Buffer)
	}
	return c.gathered.Len()
}

func (c *gatheringConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered != nil {
		return c.gathered.Write(p)
	}
	return c.write(p)
}

func (c *gatheringConn) flush() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.gathered == nil {
		return nil
	}
	_, err := c.write(c.gathered.Bytes())
	c.gathered.Reset()
	gatherBuffers.Put(c.gathered)
	c.gathered = nil
	return err
}

func (c *gatheringConn) write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if err := c.SetWriteDeadline(time.Now().Add(c.response.stallTimeout())); err != nil {
		return 0, err
	}
	c.response.backlog.Hold(2 * int64(len(p))) // and what p was made from
	n, err := c.Conn.Write(p)
	c.response.backlog.Clear()
	c.response.countBytes(n)
	if errors.Is(err, os.ErrDeadlineExceeded) && !c.stalled && !c.response.isDone() {
		c.stalled = true
		c.response.countStall()
	}
	return n, err
}
