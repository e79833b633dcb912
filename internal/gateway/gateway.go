// Package gateway puts the parts of kubefan serve together, and starts and stops
// them in order.
package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/access"
	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/reads"
	"github.com/kubefan/kubefan/internal/server"
	"github.com/kubefan/kubefan/internal/upstream"
	"github.com/kubefan/kubefan/internal/view"
)

const (
	// requestGrace is how long requests other than watches get to finish at shutdown.
	requestGrace = 5 * time.Second
	// maxStreams bounds the concurrent requests on one connection.
	maxStreams = 1000
)

// A Gateway is a running kubefan serve.
type Gateway struct {
	options      Options
	reads        *reads.Service
	server       *server.Server
	certificate  *servingCertificate
	audit        audit.Backend // nil if nothing is audited
	listener     net.Listener
	selfListener net.Listener // of --node-view-port, or nil
	views        *view.Views
	started      chan struct{}
}

// New checks the options and the cluster, and binds the port. Its error is one
// line for the person who gave the options. The gateway must then be Run.
func New(ctx context.Context, options Options) (g *Gateway, err error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	g = &Gateway{options: options, started: make(chan struct{})}
	if g.certificate, err = newServingCertificate(&options); err != nil {
		return nil, err
	}
	var recording server.Audit
	if g.audit, recording, err = newAudit(options.Audit); err != nil {
		return nil, err
	}

	client, err := upstream.NewClient(options.Upstream)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	defer func() {
		if err != nil {
			client.Close()
		}
	}()
	if g.reads, err = newReads(ctx, client, &options); err != nil {
		return nil, err
	}
	g.views = view.New(g.reads.Pool, g.reads.Catalog)
	g.reads.Views = g.views
	g.server = server.New(server.Options{
		Reads:          g.reads,
		Started:        g.started,
		Warmed:         g.reads.Pool.Warmed,
		Own:            g.ownRoutes(),
		Audit:          recording,
		AllowedOrigins: options.CORSAllowedOrigins,
		Limits: server.Limits{
			WatchesPerCaller: options.MaxWatchesPerCaller,
			ListsPerCaller:   options.MaxListsPerCaller,
			Lists:            options.MaxLists,
			StallTimeout:     options.StallTimeout,
		},
	})

	if g.listener, err = listen(ctx, options.BindAddress, options.SecurePort, "--secure-port"); err != nil {
		return nil, err
	}
	if port := options.NodeViewPort; port != nil {
		if g.selfListener, err = listen(ctx, options.BindAddress, *port, "--node-view-port"); err != nil {
			return nil, errors.Join(err, g.listener.Close())
		}
	}
	return g, nil
}

func listen(ctx context.Context, address string, port int, flag string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(address, strconv.Itoa(port)))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another --bind-address or %s", err, flag)
	}
	return listener, nil
}

func newReads(ctx context.Context, client *upstream.Client, options *Options) (*reads.Service, error) {
	version, err := reach(ctx, client)
	if err != nil {
		return nil, err
	}
	s := &reads.Service{Upstream: client}
	s.Access, err = access.New(ctx, client, access.Options{
		ReauthorizeAfter:         options.ReauthorizeAfter,
		OutageGrace:              options.OutageGrace,
		ClientCAFile:             options.ClientCAFile,
		ConstrainedImpersonation: version.AtLeast(constrainedImpersonationSince),
	})
	if err != nil {
		return nil, err
	}
	if s.Catalog, err = catalog.New(client.Config()); err != nil {
		return nil, err
	}
	warm, cached, err := resolveWarm(ctx, client, options)
	if err != nil {
		return nil, err
	}
	s.CachedGets = cached
	s.Pool = upstream.NewPool(client, s.Catalog, upstream.PoolOptions{
		Warm:              warm,
		IdleTimeout:       options.IdleTimeout,
		SelfCheckInterval: options.SelfCheckInterval,
		MemoryLimit:       options.MemoryLimit,
	})
	reportMissingPermissions(ctx, client, warm)
	return s, nil
}

// Run serves until ctx ends, and then shuts down gracefully.
func (g *Gateway) Run(ctx context.Context) error {
	// The parts outlive ctx, since watches need them while they are drained.
	parts, stopParts := context.WithCancel(context.WithoutCancel(ctx))
	if g.audit != nil {
		if err := g.audit.Run(parts.Done()); err != nil {
			stopParts()
			return errors.Join(fmt.Errorf("cannot start auditing: %w", err), g.listener.Close())
		}
		defer g.audit.Shutdown()
	}
	var running sync.WaitGroup
	defer g.reads.Upstream.Close()
	defer running.Wait()
	defer stopParts()
	g.runParts(parts, &running)

	web := g.httpServer(parts)
	listeners := []net.Listener{g.listener}
	if g.selfListener != nil {
		listeners = append(listeners, g.selfListener)
	}
	failed := make(chan error, len(listeners))
	for _, listener := range listeners {
		running.Go(func() { failed <- web.ServeTLS(listener, "", "") })
	}
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
		return g.shutDown(parts, web)
	}
}

func (g *Gateway) runParts(ctx context.Context, running *sync.WaitGroup) {
	accessStarted, poolStarted := make(chan struct{}), make(chan struct{})
	running.Go(func() { g.certificate.run(ctx) })
	running.Go(func() { g.reads.Catalog.Run(ctx) })
	running.Go(func() { g.views.Run(ctx) })
	running.Go(func() { g.reads.Access.Run(ctx, func() { close(accessStarted) }) })
	running.Go(func() { g.reads.Pool.Run(ctx, func() { close(poolStarted) }) })
	running.Go(func() {
		for _, started := range []<-chan struct{}{g.reads.Catalog.Started(), accessStarted, poolStarted} {
			select {
			case <-started:
			case <-ctx.Done():
				return
			}
		}
		close(g.started)
	})
}

func (g *Gateway) httpServer(ctx context.Context) *http.Server {
	type selfViewKey struct{}
	selfView := g.server.SelfView()
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Context().Value(selfViewKey{}) != nil {
				selfView.ServeHTTP(w, r)
			} else {
				g.server.ServeHTTP(w, r)
			}
		}),
		BaseContext: func(l net.Listener) context.Context {
			if g.selfListener != nil && l.Addr().String() == g.selfListener.Addr().String() {
				return context.WithValue(ctx, selfViewKey{}, true)
			}
			return ctx
		},
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: g.certificate.get,
			ClientAuth:     tls.RequestClientCert, // package access verifies it
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams,
			MaxReadFrameSize:     256 << 10,
			WriteByteTimeout:     g.options.StallTimeout,
		},
		MaxHeaderBytes:    server.MaxHeaderSize,
		ReadHeaderTimeout: 32 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(klog.FromContext(ctx)), slog.LevelInfo),
	}
}

func (g *Gateway) shutDown(ctx context.Context, web *http.Server) error {
	g.server.FailReadiness()
	time.Sleep(g.options.ShutdownDelay)

	// A client whose watch ends must dial again, and so reach another replica.
	web.SetKeepAlivesEnabled(false)
	g.server.Drain(g.options.ShutdownGrace)

	ctx, cancel := context.WithTimeout(ctx, requestGrace)
	defer cancel()
	_ = web.Shutdown(ctx) // whatever is left, such as a followed log, is cut off
	g.server.AwaitWatches(ctx)
	return web.Close()
}

// URL returns where the gateway can be reached from this machine.
func (g *Gateway) URL() string { return urlOf(g.listener) }

// NodeViewURL returns the same for --node-view-port, or "" if there is none.
func (g *Gateway) NodeViewURL() string {
	if g.selfListener == nil {
		return ""
	}
	return urlOf(g.selfListener)
}

func urlOf(listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = DefaultBindAddress
	}
	return "https://" + net.JoinHostPort(host, port)
}

// CAFile returns the file that verifies the gateway's own certificate, or "" if
// it was given one.
func (g *Gateway) CAFile() string { return g.certificate.caFile }

// Stats compare the watches that the gateway serves with those it has open
// upstream to do so.
type Stats struct{ WatchesServed, WatchesUpstream int }

// Stats returns the current figures.
func (g *Gateway) Stats() Stats {
	return Stats{WatchesServed: g.server.Stats().Watches, WatchesUpstream: g.reads.Upstream.Watches()}
}
