package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// logTail is how many bytes of a server's log are shown with a failure.
const logTail = 8 << 10

// A server is a process that is being measured: kube-apiserver, the gateway or the floor.
type server struct {
	name       string
	pid        int
	address    string // host:port
	tls        rest.TLSClientConfig
	adminToken string // for metrics and profiles

	source   string // the X-Kubefan-Source that its answers must carry
	profiles string // the path of its profiles, less the suffix; empty for none

	// stop ends the process, unless it is kube-apiserver, and returns the end of its log.
	stop func() string
}

// A starter starts a server, or picks one that is running.
type starter func(context.Context) (*server, error)

// on runs work against a server, and stops the server if it was started for that.
func on[T any](ctx context.Context, start starter, work func(*server) (T, error)) (T, error) {
	var none T
	s, err := start(ctx)
	if err != nil {
		return none, err
	}
	measured, err := work(s)
	log := s.stop()
	if err != nil {
		return none, fmt.Errorf("%s: %w\n%s", s.name, err, log)
	}
	return measured, nil
}

// onEach runs the same work against each server in turn, so that none competes
// with another for the machine.
func onEach[T any](ctx context.Context, work func(*server) (T, error), starters ...starter) ([]T, error) {
	all := make([]T, len(starters))
	for i, start := range starters {
		var err error
		if all[i], err = on(ctx, start, work); err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (r *rig) apiServer() *server {
	admin := r.sandbox.Admin()
	return &server{
		name:       "kube-apiserver",
		pid:        r.sandbox.APIServerPID(),
		address:    strings.TrimPrefix(admin.Host, "https://"),
		tls:        admin.TLSClientConfig,
		adminToken: admin.BearerToken,
		stop:       func() string { return "" },
	}
}

// direct is the starter of the running kube-apiserver.
func (r *rig) direct(context.Context) (*server, error) { return r.apiServer(), nil }

// gateway returns the starter of a new `kubefan serve` in front of kube-apiserver.
func (r *rig) gateway(flags ...string) starter {
	return r.gatewayTo(r.sandbox.Anonymous(), r.scenario, flags...)
}

func (r *rig) gatewayTo(upstream *rest.Config, profileName string, flags ...string) starter {
	return func(ctx context.Context) (*server, error) {
		account := rest.CopyConfig(upstream)
		account.BearerToken = r.gatewayToken
		if err := sandbox.WriteKubeconfig(r.path("kubeconfig"), account); err != nil {
			return nil, err
		}
		s, err := r.startServer(ctx, "kubefan", append([]string{"serve", "--profiling", "--kubeconfig", r.path("kubeconfig")}, flags...))
		if err != nil {
			return nil, err
		}
		s.source = "mirror"
		if r.profileDir != "" {
			s.profiles = filepath.Join(r.profileDir, profileName)
		}
		return s, nil
	}
}

// startServer runs one of the rig's binaries on a free port, and waits until it is ready.
func (r *rig) startServer(ctx context.Context, name string, args []string) (*server, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := free.Addr().(*net.TCPAddr)
	if err := free.Close(); err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(ctx, r.path(name), append(args, "--secure-port", fmt.Sprint(address.Port),
		"--tls-cert-file", r.path("tls.crt"), "--tls-private-key-file", r.path("tls.key"))...)
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	running, exited := context.WithCancel(context.Background())
	go func() {
		defer exited()
		_ = cmd.Wait() // its clients notice an early end, and its log says why
	}()
	s := &server{
		name:       name,
		pid:        cmd.Process.Pid,
		address:    address.String(),
		tls:        rest.TLSClientConfig{CAData: r.ca},
		adminToken: r.sandbox.Admin().BearerToken,
		stop: func() string {
			_ = cmd.Process.Kill() // fails only if it has ended
			<-running.Done()
			return log.String()[max(0, log.Len()-logTail):]
		},
	}

	var notReady error
	err = wait.PollUntilContextTimeout(running, 100*time.Millisecond, 2*time.Minute, false, func(ctx context.Context) (bool, error) {
		_, notReady = s.request(ctx, http.MethodGet, "/readyz", nil)
		return notReady == nil, nil
	})
	if err != nil {
		return nil, fmt.Errorf("%s did not become ready: %w\n%s", name, errors.Join(notReady, err), s.stop())
	}
	return s, nil
}

// request sends one request as the administrator, on a connection of its own.
func (s *server) request(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	c, err := s.connect(ctx, s.adminToken)
	if err != nil {
		return nil, err
	}
	defer c.close()
	return c.request(ctx, method, path, body)
}
