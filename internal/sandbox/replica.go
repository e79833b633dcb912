package sandbox

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"

	"k8s.io/client-go/rest"
)

// A Replica is a further kube-apiserver on a sandbox's etcd, with the same keys. Its methods must
// not overlap one another.
type Replica struct {
	sandbox *Sandbox
	args    []string
	port    reservedPort
	process atomic.Pointer[process]
}

// StartReplica returns a replica that is ready. args are as in Options.APIServerArgs, and
// take their place. The replica must be stopped before the sandbox is.
func (s *Sandbox) StartReplica(ctx context.Context, args ...string) (_ *Replica, err error) {
	// Without a grace period, kube-apiserver leaves its watches open for a minute when it shuts down.
	r := &Replica{sandbox: s, args: append([]string{"--shutdown-watch-termination-grace-period=1s"}, args...)}
	if r.port, err = reservePort(); err != nil {
		return nil, fmt.Errorf("reserving a loopback port: %w", err)
	}
	if err := r.Start(ctx); err != nil {
		_ = r.Stop() // the failure to start is the one to report
		return nil, err
	}
	return r, nil
}

// Start starts the replica again after ShutDown, and waits until it is ready.
func (r *Replica) Start(ctx context.Context) error {
	return r.sandbox.startAPIServer(ctx, &r.process, r.port, fmt.Sprintf("kube-apiserver-%d.log", r.port.number), r.args)
}

// ShutDown ends the process gracefully, and waits for it.
func (r *Replica) ShutDown(ctx context.Context) error {
	p := r.process.Load()
	if err := p.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Hang suspends the process while during runs. Its connections stay open, and new ones are accepted.
func (r *Replica) Hang(during func()) error {
	p := r.process.Load().cmd.Process
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	defer func() { _ = p.Signal(syscall.SIGCONT) }() // also if during ends the goroutine, as a failed test does
	during()
	return nil
}

// ConfigFor returns a copy of a caller's configuration that points at the replica.
func (r *Replica) ConfigFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host = r.port.url("https")
	return config
}

// Stop kills the process, waits for it, and gives up its port.
func (r *Replica) Stop() error {
	defer r.port.release()
	return r.process.Load().kill()
}
