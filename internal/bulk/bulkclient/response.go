package bulkclient

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// streamResponse returns the answer to a watch whose channel is open.
func streamResponse(r *http.Request, c *channel) *http.Response {
	ctx := r.Context()
	stream := &body{channel: c, unhook: context.AfterFunc(ctx, func() { c.abandon(ctx.Err()) })}
	return newResponse(r, http.StatusOK, c.framing.contentType, stream)
}

// refusalResponse returns the answer to a watch that was refused.
func refusalResponse(r *http.Request, status *metav1.Status) *http.Response {
	code := int(cmp.Or(status.Code, http.StatusInternalServerError))
	response := newResponse(r, code, runtime.ContentTypeJSON, io.NopCloser(bytes.NewReader(statusInJSON(status))))
	if details := status.Details; details != nil && details.RetryAfterSeconds > 0 {
		response.Header.Set("Retry-After", strconv.Itoa(int(details.RetryAfterSeconds)))
	}
	return response
}

func newResponse(r *http.Request, code int, contentType string, body io.ReadCloser) *http.Response {
	return &http.Response{
		Request: r, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		StatusCode: code, Status: fmt.Sprintf("%d %s", code, http.StatusText(code)),
		Header: http.Header{"Content-Type": {contentType}}, ContentLength: -1, Body: body,
	}
}

// A body is a channel as the stream of a plain watch.
type body struct {
	channel *channel
	unhook  func() bool // from the request's context
	unread  []byte      // of the current event
}

// Read gives at most one event, so that the channel sees how its consumer gets on.
func (b *body) Read(p []byte) (int, error) {
	if len(b.unread) == 0 {
		b.unread = nil // or an idle watch would keep its last event
		e, err := b.channel.next()
		if err != nil {
			return 0, err
		}
		b.unread = b.channel.framing.frame(e)
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

func (b *body) Close() error {
	b.unhook()
	b.channel.abandon(net.ErrClosed)
	return nil
}
