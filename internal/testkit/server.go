package testkit

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
)

// readyTimeout is long so that only a hang exceeds it, not a busy machine.
const readyTimeout = time.Minute

// A runnable is a gateway or a node API that has bound its port.
type runnable interface {
	Run(context.Context) error
	URL() string
	CAFile() string
}

// A Server has the methods that a running Gateway and a running Node share.
type Server struct {
	url, caFile string
	cancel      context.CancelFunc
	stopped     chan struct{}
	err         error // what Run returned; set before stopped is closed
}

// launch makes a gateway or a node API with its New function, and runs it in the background.
func launch[R runnable, O any](ctx context.Context, create func(context.Context, O) (R, error), options O) (R, *Server, error) {
	ctx, cancel := context.WithCancel(ctx)
	r, err := create(ctx, options)
	if err != nil {
		cancel()
		return r, nil, err
	}
	s := &Server{url: r.URL(), caFile: r.CAFile(), cancel: cancel, stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		s.err = r.Run(ctx)
	}()
	return r, s, nil
}

// AwaitReady waits until /readyz passes. The server must have made its own certificate.
func (s *Server) AwaitReady(ctx context.Context) error {
	authorities, err := certutil.NewPool(s.caFile)
	if err != nil {
		return err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: authorities}}}
	defer client.CloseIdleConnections()

	var last error
	err = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, readyTimeout, true, func(ctx context.Context) (bool, error) {
		last = s.checkReady(ctx, client)
		return last == nil, nil
	})
	return errors.Join(last, err)
}

func (s *Server) checkReady(ctx context.Context, client *http.Client) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reason, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s is not ready: %s", s.url, reason)
	}
	return err
}

// ConfigFor returns a copy of the caller's configuration that points at the server.
func (s *Server) ConfigFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host, config.CAFile, config.CAData, config.ServerName = s.url, s.caFile, nil, ""
	return config
}

// Port returns the server's port. To restart a server, give the next one this as its
// SecurePort, and the same CertDir.
func (s *Server) Port() int {
	return int(netip.MustParseAddrPort(strings.TrimPrefix(s.url, "https://")).Port())
}

// Stop shuts the server down gracefully, and returns what Run returned. It may be called again.
func (s *Server) Stop() error {
	s.cancel()
	return s.Wait()
}

// Wait waits until the server has stopped, and returns what Run returned.
func (s *Server) Wait() error {
	<-s.stopped
	return s.err
}

func (s *Server) stopAfter(t testing.TB) {
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Errorf("the server at %s stopped with: %v", s.url, err)
		}
	})
}
