package upstream

import (
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// A watchCounter counts the watches that are open through a transport.
type watchCounter struct {
	next http.RoundTripper
	open *atomic.Int64
}

var _ utilnet.RoundTripperWrapper = watchCounter{}

func (w watchCounter) WrappedRoundTripper() http.RoundTripper { return w.next }

func (w watchCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := w.next.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
		w.open.Add(1)
		OnClose(resp, func() { w.open.Add(-1) })
	}
	return resp, err
}

// OnClose arranges for done to be called once, when the body of resp is closed.
func OnClose(resp *http.Response, done func()) {
	resp.Body = notifyingBody{resp.Body, sync.OnceFunc(done)}
}

type notifyingBody struct {
	io.ReadCloser
	done func()
}

func (b notifyingBody) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
