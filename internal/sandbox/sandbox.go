// Package sandbox runs a real etcd and kube-apiserver on loopback, for the demo, the tests and
// the benchmarks. There is no scheduler, kubelet or controller manager but those that
// StartScheduler, StartKubelet and StartGarbageCollector run.
//
// It owns the two processes itself, rather than through envtest, because its callers need what
// envtest hides: process ids to measure, a crash and a restart on the same port, an etcd restore,
// and (on Linux) no orphan even when the caller is killed.
//
// The methods that stop or start a process (Stop, KillAPIServer, StartAPIServer, BackUpEtcd and
// RestoreEtcd) must not overlap one another. All others may be called at any time.
package sandbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
)

// Options configures a Sandbox. The zero value works.
type Options struct {
	// Dir holds etcd's data, the keys and the logs, and outlives the sandbox.
	// The default is a temporary folder that Stop removes.
	Dir string

	// Progress is told about the one-time build of the control plane. The default is stderr.
	Progress io.Writer

	// APIServerArgs are further flags of kube-apiserver. One that is written as --name=value
	// replaces the sandbox's own of that name.
	APIServerArgs []string
}

// A Sandbox is a running control plane.
type Sandbox struct {
	binaries      Binaries
	dir           string
	dirIsOurs     bool
	apiServerArgs []string

	clusterCA, frontProxyCA *authority
	adminToken              string

	apiServerPort, etcdClientPort, etcdPeerPort reservedPort

	// The latest process of each kind, which may have exited.
	etcd, apiServer atomic.Pointer[process]

	mu      sync.Mutex // guards clients
	clients []*process
}

// Start returns a control plane that is ready for requests, building it first if need be.
// ctx bounds only the start: the sandbox runs until Stop.
func Start(ctx context.Context, opts Options) (*Sandbox, error) {
	binaries, err := EnsureBinaries(ctx, opts.Progress)
	if err != nil {
		return nil, err
	}
	s := &Sandbox{
		binaries:      binaries,
		dir:           opts.Dir,
		dirIsOurs:     opts.Dir == "",
		apiServerArgs: slices.Clone(opts.APIServerArgs),
		adminToken:    rand.Text(),
	}
	if s.dirIsOurs {
		s.dir, err = os.MkdirTemp("", "kubefan-sandbox-")
	} else {
		err = os.MkdirAll(s.dir, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("making the sandbox's folder: %w", err)
	}
	if err := s.start(ctx); err != nil {
		_ = s.Stop() // the failure to start is the one to report
		return nil, err
	}
	return s, nil
}

func (s *Sandbox) start(ctx context.Context) (err error) {
	for _, port := range s.ports() {
		if *port, err = reservePort(); err != nil {
			return fmt.Errorf("reserving a loopback port: %w", err)
		}
	}
	if err := s.writeAPIServerKeys(); err != nil {
		return fmt.Errorf("writing the sandbox's keys: %w", err)
	}
	if err := s.startEtcd(ctx); err != nil {
		return err
	}
	return s.StartAPIServer(ctx)
}

// Stop ends both processes and every Client, and waits for them. It may be called more than once.
func (s *Sandbox) Stop() error {
	if err := errors.Join(s.killClients(), s.killBoth()); err != nil {
		return err
	}
	for _, port := range s.ports() {
		port.release()
	}
	if s.dirIsOurs {
		return os.RemoveAll(s.dir)
	}
	return nil
}

// Kubectl returns the path of a kubectl that matches the control plane.
func (s *Sandbox) Kubectl() string { return s.binaries.Kubectl }

// killBoth does not ask politely: kube-apiserver would wait a minute for its open watches.
func (s *Sandbox) killBoth() error {
	return errors.Join(s.KillAPIServer(), s.etcd.Load().kill())
}

func (s *Sandbox) ports() []*reservedPort {
	return []*reservedPort{&s.apiServerPort, &s.etcdClientPort, &s.etcdPeerPort}
}

func (s *Sandbox) path(name string) string { return filepath.Join(s.dir, name) }
