package routes

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/coder/websocket"

	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// serveWebSocket serves the standard WebSocket watch: one event to a message.
func serveWebSocket(w *Response, r *reads.Request, p *pump) {
	w.Header().Del(AuditIDHeader) // as in kube-apiserver's handshake
	conn := w.AcceptSocket(r, OfferedProtocols(r.Request))
	if conn == nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		defer cancel()
		discardMessages(ctx, conn.Conn)
	}()

	framing := p.watch.Framing
	p.run(ctx, func(b *batch) error {
		for _, event := range b.events {
			b.encoded = framing.AppendMessage(b.encoded[:0], event)
			if err := conn.Send(b.encoded, framing != wire.JSON); err != nil {
				return err
			}
		}
		return conn.Flush()
	})
	_ = conn.Close(websocket.StatusNormalClosure, "")
}

// OfferedProtocols returns the subprotocols that may be echoed. The watch is the
// same in all of them, but a browser fails unless one is chosen.
func OfferedProtocols(r *http.Request) []string {
	var offered []string
	for protocol := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if protocol = strings.TrimSpace(protocol); protocol != "" && !strings.HasPrefix(protocol, "base64url.bearer.") {
			offered = append(offered, protocol)
		}
	}
	return offered
}

// discardMessages reads until the connection ends, which is also what answers pings.
func discardMessages(ctx context.Context, conn *websocket.Conn) {
	for {
		_, message, err := conn.Reader(ctx)
		if err == nil {
			_, err = io.Copy(io.Discard, message)
		}
		if err != nil {
			return
		}
	}
}
