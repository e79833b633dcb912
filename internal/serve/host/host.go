// Package host is what kubefan serve and kubefan node have in common as processes:
// ports, the certificate, auditing, the check of permissions, and the order of a shutdown.
package host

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

	"github.com/kubefan/kubefan/internal/serve/routes"
)

const (
	// requestGrace is how long requests other than watches get to finish at shutdown.
	requestGrace = 5 * time.Second
	// maxStreams bounds the concurrent requests on one connection.
	maxStreams = 1000
)

// A Host serves chains of handlers over TLS, each on a port of its own.
type Host struct {
	options     Options
	certificate *servingCertificate
	audit       audit.Backend // nil if nothing is audited
	server      *routes.Server
	connections *connectionLimit
	ports       []port // the first is --secure-port
	stored      func() int64
}

type port struct {
	net.Listener
	handler http.Handler
}

// New checks the options. Its error is one line for the person who gave them.
func New(options Options) (h *Host, err error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	h = &Host{options: options, connections: newConnectionLimit(options.Memory), stored: func() int64 { return 0 }}
	if h.certificate, err = newServingCertificate(&options); err != nil {
		return nil, err
	}
	var recording routes.Audit
	if h.audit, recording, err = newAudit(options.Audit); err != nil {
		return nil, err
	}
	h.server = routes.NewServer(routes.Options{Audit: recording, Memory: options.Memory, Limits: routes.Limits{
		WatchesPerCaller: options.MaxWatchesPerCaller,
		ListsPerCaller:   options.MaxListsPerCaller,
		Lists:            options.MaxLists,
		StallTimeout:     options.StallTimeout,
	}})
	return h, nil
}

// Server returns what the requests on all the host's ports have in common.
func (h *Host) Server() *routes.Server { return h.server }

// CountStored leaves requests only the memory that mirrors do not take. size returns what
// they do take. It must be called before Run, if at all.
func (h *Host) CountStored(size func() int64) { h.stored = size }

// Bind serves a chain on --secure-port. The host must then be Run.
func (h *Host) Bind(ctx context.Context, chain routes.Handler) error {
	_, err := h.AddPort(ctx, h.options.SecurePort, "--secure-port", chain)
	return err
}

// AddPort binds a further port, and returns its URL. If it cannot, it lets go of them all.
func (h *Host) AddPort(ctx context.Context, number int, flag string, chain routes.Handler) (string, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(h.options.BindAddress, strconv.Itoa(number)))
	if err != nil {
		h.closePorts()
		return "", fmt.Errorf("%w; choose another --bind-address or %s", err, flag)
	}
	h.ports = append(h.ports, port{listener, h.connections.refuseExcess(h.server, h.server.HTTP(chain))})
	return urlOf(listener), nil
}

func (h *Host) closePorts() {
	for _, p := range h.ports {
		_ = p.Close()
	}
}

// Run serves until ctx ends, and then shuts down gracefully. The parts that
// runParts starts outlive ctx, since watches need them while they are drained.
func (h *Host) Run(ctx context.Context, runParts func(context.Context, *sync.WaitGroup)) error {
	parts, stopParts := context.WithCancel(context.WithoutCancel(ctx))
	if h.audit != nil {
		if err := h.audit.Run(parts.Done()); err != nil {
			stopParts()
			h.closePorts()
			return fmt.Errorf("cannot start auditing: %w", err)
		}
		defer h.audit.Shutdown()
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer stopParts()
	running.Go(func() { h.certificate.run(parts) })
	running.Go(func() { h.options.Memory.Run(parts, h.stored) })
	runParts(parts, &running)

	web := h.httpServer(parts)
	failed := make(chan error, len(h.ports))
	for _, p := range h.ports {
		running.Go(func() { failed <- web.ServeTLS(p.Listener, "", "") })
	}
	select {
	case err := <-failed:
		return errors.Join(err, web.Close())
	case <-ctx.Done():
		return h.shutDown(parts, web)
	}
}

func (h *Host) httpServer(ctx context.Context) *http.Server {
	type handlerKey struct{}
	handlers := map[string]http.Handler{}
	for _, p := range h.ports {
		handlers[p.Addr().String()] = p.handler
	}
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Context().Value(handlerKey{}).(http.Handler).ServeHTTP(w, r)
		}),
		BaseContext: func(l net.Listener) context.Context {
			return context.WithValue(ctx, handlerKey{}, handlers[l.Addr().String()])
		},
		ConnContext: h.connections.admit,
		ConnState:   h.connections.track,
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: h.certificate.get,
			ClientAuth:     tls.RequestClientCert, // package access verifies it
		},
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams,
			MaxReadFrameSize:     256 << 10,
			WriteByteTimeout:     h.options.StallTimeout,
		},
		MaxHeaderBytes:    routes.MaxHeaderSize,
		ReadHeaderTimeout: 32 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          slog.NewLogLogger(logr.ToSlogHandler(klog.FromContext(ctx)), slog.LevelInfo),
	}
}

func (h *Host) shutDown(ctx context.Context, web *http.Server) error {
	h.server.FailReadiness()
	time.Sleep(h.options.ShutdownDelay)

	// A client whose watch ends must dial again, and so reach another replica.
	web.SetKeepAlivesEnabled(false)
	h.server.Drain(h.options.ShutdownGrace)

	ctx, cancel := context.WithTimeout(ctx, requestGrace)
	defer cancel()
	_ = web.Shutdown(ctx) // whatever is left, such as a followed log, is cut off
	h.server.AwaitWatches(ctx)
	return web.Close()
}

// URL returns where --secure-port can be reached from this machine.
func (h *Host) URL() string { return urlOf(h.ports[0]) }

func urlOf(listener net.Listener) string {
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if net.ParseIP(host).IsUnspecified() {
		host = DefaultBindAddress
	}
	return "https://" + net.JoinHostPort(host, port)
}

// CAFile returns the file that verifies the host's own certificate, or "" if it was given one.
func (h *Host) CAFile() string { return h.certificate.caFile }
