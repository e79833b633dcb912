package bulkclient

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/coder/websocket"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

const (
	handshakeTimeout = 30 * time.Second
	// redialInterval paces the dials to a server that is down, however many
	// watches are waiting for it.
	redialInterval = 250 * time.Millisecond
	// recheckInterval is how long a server with no bulk API is not asked again.
	recheckInterval = time.Minute
)

// A dialFailure is why there is no socket.
type dialFailure struct {
	// err is for the watches that were waiting. Unless the server is unreachable it
	// is errOrdinary: a plain request then either works, or fails in the way that
	// its caller knows, such as with the 401 that makes an exec plugin run again.
	err      error
	holdsFor time.Duration
}

func (f *dialFailure) unreachable() bool { return !errors.Is(f.err, errOrdinary) }

func dial(ctx context.Context, id identity, header http.Header, notBefore time.Time) (*websocket.Conn, *dialFailure) {
	select {
	case <-time.After(time.Until(notBefore)):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()

	header.Del("Accept")
	conn, response, err := websocket.Dial(ctx, id.endpoint, &websocket.DialOptions{
		HTTPClient: &http.Client{
			Transport:     id.base,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
		HTTPHeader:   header,
		Host:         id.host,
		Subprotocols: []string{v1alpha1.ProtobufProtocol},
	})
	if err == nil {
		if conn.Subprotocol() == v1alpha1.ProtobufProtocol {
			return conn, nil
		}
		_ = conn.CloseNow()
	}

	if op, ok := errors.AsType[*net.OpError](err); ok && (op.Op == "dial" || op.Op == "proxyconnect") {
		return nil, &dialFailure{err: op, holdsFor: redialInterval}
	}
	if response == nil || isPassing(response.StatusCode) {
		return nil, &dialFailure{err: errOrdinary}
	}
	return nil, &dialFailure{err: errOrdinary, holdsFor: recheckInterval}
}

// isPassing reports whether a refusal leaves open that the server has the bulk API.
func isPassing(code int) bool {
	return code == http.StatusUnauthorized || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}
