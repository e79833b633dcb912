package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubefan/kubefan/internal/serve/node"
)

// A nodeAPI is a kubefan node in this process.
type nodeAPI struct{ *node.Node }

// launchNodeAPI runs the site's node API until the test ends, and does not wait for it.
func (s site) launchNodeAPI(t testing.TB, upstream *rest.Config, options node.Options) nodeAPI {
	t.Helper()
	options.Name, options.Upstream, options.CertDir = s.node, upstream, t.TempDir()
	logger := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0)))
	ctx, cancel := context.WithCancel(klog.NewContext(context.Background(), logger))
	done := make(chan error, 1)
	t.Cleanup(cancel)
	n, err := node.New(ctx, options)
	must(t, err)
	go func() { done <- n.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("the node API stopped with: %v", err)
		}
	})
	return nodeAPI{n}
}

func (s site) startNodeAPI(t testing.TB, upstream *rest.Config, options node.Options) nodeAPI {
	t.Helper()
	n := s.launchNodeAPI(t, upstream, options)
	n.as(t, cluster.Anonymous()).awaitStatus(t, getOf("/readyz"), http.StatusOK)
	return n
}

func (n nodeAPI) configFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host, config.CAFile, config.CAData, config.ServerName = n.URL(), n.CAFile(), nil, ""
	return config
}

func (n nodeAPI) as(t testing.TB, caller *rest.Config) *endpoint {
	t.Helper()
	return connect(t, n.configFor(caller))
}

func (e *endpoint) awaitStatus(t testing.TB, r request, want int) {
	t.Helper()
	eventually(t, func() error {
		if a := e.do(t, r); a.status != want {
			return fmt.Errorf("%s got %s, want status %d", r, a, want)
		}
		return nil
	})
}

// A cable passes TCP connections on to a server, while it is plugged in.
type cable struct {
	mu      sync.Mutex // guards the fields below
	plugged bool
	open    map[net.Conn]bool
}

// through returns a config that reaches the same server by way of a new, unplugged cable.
func through(t testing.TB, config *rest.Config) (*rest.Config, *cable) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	c, target := &cable{open: map[net.Conn]bool{}}, strings.TrimPrefix(config.Host, "https://")
	t.Cleanup(func() {
		listener.Close()
		c.plug(false)
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go c.carry(conn, target)
		}
	}()
	config = rest.CopyConfig(config)
	config.Host = "https://" + listener.Addr().String()
	return config, c
}

func (c *cable) carry(near net.Conn, target string) {
	defer near.Close()
	c.mu.Lock()
	plugged := c.plugged
	c.open[near] = true
	c.mu.Unlock()
	if !plugged {
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}

func (c *cable) plug(in bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.plugged = in
	for conn := range c.open {
		conn.Close()
	}
	clear(c.open)
}
