package bulk

import (
	"context"
	"errors"
	"net/url"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/bulk/bulkclient"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
)

var errClosed = errors.New("the bulk client is closed")

// A Client gets and watches resources of any kind. Its watches share a socket. It is
// safe for concurrent use.
type Client struct {
	pool    *bulkclient.Pool
	rest    *rest.RESTClient
	view    string        // the name of the one that the config's Host is, if any
	timeout time.Duration // of a Get
	// renewable says that a credential which was refused may yet be replaced.
	renewable bool

	lifetime context.Context
	end      context.CancelFunc
	mu       sync.Mutex // orders additions to calls before the end of lifetime
	calls    sync.WaitGroup
}

// New returns a client, which connects when it is first used. The config's Timeout
// limits each Get, and does not apply to watches.
func New(config *rest.Config) (*Client, error) {
	c := &Client{
		pool:    &bulkclient.Pool{},
		timeout: config.Timeout,
		renewable: config.BearerTokenFile != "" || config.CertFile != "" || config.ExecProvider != nil ||
			config.AuthProvider != nil || config.WrapTransport != nil || config.Transport != nil,
	}
	config = dynamic.ConfigFor(onPool(config, c.pool))
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.GroupVersion, config.Timeout = nil, 0
	config.Host, c.view = viewpath.Split(config.Host)

	var err error
	if c.view, err = url.PathUnescape(c.view); err != nil {
		return nil, err
	}
	if c.rest, err = rest.UnversionedRESTClientFor(config); err != nil {
		return nil, err
	}
	c.lifetime, c.end = context.WithCancel(context.Background())
	return c, nil
}

// begin returns the context of a call, which ends when the client is closed. Close
// waits for finish.
func (c *Client) begin(ctx context.Context) (_ context.Context, finish func(), _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lifetime.Err() != nil {
		return nil, nil, errClosed
	}
	c.calls.Add(1)
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(c.lifetime, func() { cancel(errClosed) })
	return ctx, func() {
		unhook()
		cancel(nil)
		c.calls.Done()
	}, nil
}

// Close stops every watch and closes the socket. Calls in progress fail, as do
// later ones. It may be called again.
func (c *Client) Close() error {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()

	c.calls.Wait()
	c.pool.Close()
	return nil
}
