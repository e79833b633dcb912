package bulkclient

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

const (
	// bufferSize is how many bytes of events may wait for a consumer that is not reading.
	bufferSize = 8 << 20
	// patience is how long a consumer may leave events untouched before it counts as stalled.
	patience = 3 * time.Second
	// eventOverhead is roughly the memory of a queued event beside its object.
	eventOverhead = 128
)

// A channel holds the events of one watch, between the socket and their consumer.
//
// The protocol has no flow control but the socket's own, so a full buffer leaves a
// choice between holding up every channel and ending this one:
//
//   - A consumer that has stalled loses the channel and its buffer, and gets 410.
//   - One that is reading its initial state holds up the socket. It has nothing to
//     resume from, and every new attempt would meet the same state.
//   - One that is reading later changes too slowly may fill the buffer twice over.
//     It then gets those events and 429, and can resume from the last of them.
type channel struct {
	answer             chan *v1alpha1.Response
	detach             func() // from the socket; may be called again
	readable, writable wakeup.Signal

	requestID, number int64   // guarded by socket.mu
	framing           framing // set before the answer
	inState           bool    // only the socket's receiver uses it

	mu    sync.Mutex // guards the fields below
	queue []*metav1.WatchEvent
	size  int       // of queue, in bytes
	since time.Time // when the first in queue became the first
	err   error     // what follows queue, once the channel has ended
}

func newChannel(startsWithState bool) *channel {
	return &channel{
		inState: startsWithState,
		answer:  make(chan *v1alpha1.Response, 1), readable: wakeup.New(), writable: wakeup.New(),
	}
}

// push adds an event, or ends the channel if its consumer cannot take one more.
func (c *channel) push(ctx context.Context, e *metav1.WatchEvent) {
	if c.inState {
		c.awaitRoom(ctx)
		c.inState = e.Type == string(watch.Added)
	}

	c.mu.Lock()
	stalled := c.size >= bufferSize && time.Since(c.since) >= patience
	behind := c.size >= 2*bufferSize
	if stalled {
		c.queue, c.size = nil, 0
	} else if !behind && c.err == nil {
		c.add(e)
	}
	c.mu.Unlock()

	if stalled {
		message := fmt.Sprintf("the watch was dropped because its consumer read nothing for %s while its buffer was full; start again from the current state", patience)
		c.endWith(&apierrors.NewResourceExpired(message).ErrStatus)
	} else if behind {
		const message = "the watch was closed because its consumer fell too far behind; watch again from the last resourceVersion"
		c.endWith(&apierrors.NewTooManyRequests(message, 0).ErrStatus)
	}
}

// awaitRoom returns when the buffer has room or its consumer has stalled.
func (c *channel) awaitRoom(ctx context.Context) {
	for ctx.Err() == nil {
		c.mu.Lock()
		full, left := c.size >= bufferSize, patience-time.Since(c.since)
		c.mu.Unlock()
		if !full || left <= 0 {
			return
		}
		select {
		case <-c.writable:
		case <-time.After(left):
		case <-ctx.Done():
		}
	}
}

// add requires c.mu.
func (c *channel) add(e *metav1.WatchEvent) {
	if len(c.queue) == 0 {
		c.since = time.Now()
	}
	c.queue = append(c.queue, e)
	c.size += sizeOf(e)
	c.readable.Raise()
}

func sizeOf(e *metav1.WatchEvent) int { return len(e.Object.Raw) + eventOverhead }

// endWith ends the channel as a server ends a plain watch for that reason: with an
// ERROR event, or with none if there was no fault.
func (c *channel) endWith(status *metav1.Status) {
	if status.Reason == v1alpha1.ReasonChannelEnded {
		c.end(nil, io.EOF)
	} else {
		c.end(c.framing.errorEvent(status), io.EOF)
	}
}

// end makes last, unless it is nil, and then err follow the events that are queued.
func (c *channel) end(last *metav1.WatchEvent, err error) {
	c.mu.Lock()
	if c.err == nil {
		if last != nil {
			c.add(last)
		}
		c.err = err
	}
	c.mu.Unlock()
	c.readable.Raise()
	c.detach()
}

// abandon ends the channel at once, for a consumer that has left.
func (c *channel) abandon(err error) {
	c.mu.Lock()
	c.queue, c.size, c.err = nil, 0, err
	c.mu.Unlock()
	c.readable.Raise()
	c.writable.Raise()
	c.detach()
}

// next waits for an event, or for the error that follows the last.
func (c *channel) next() (*metav1.WatchEvent, error) {
	for {
		if e, err := c.take(); e != nil || err != nil {
			return e, err
		}
		<-c.readable
	}
}

func (c *channel) take() (*metav1.WatchEvent, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) == 0 {
		c.queue = nil
		return nil, c.err
	}
	e := c.queue[0]
	c.queue[0], c.queue = nil, c.queue[1:]
	c.size -= sizeOf(e)
	c.since = time.Now()
	c.writable.Raise()
	return e, nil
}
