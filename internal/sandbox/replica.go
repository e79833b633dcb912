package sandbox

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// A Replica is a further kube-apiserver on a sandbox's etcd, with the same keys.
type Replica struct {
	port    reservedPort
	process atomic.Pointer[process]
}

// StartReplica returns a replica that is ready. args are as in Options.APIServerArgs, and
// take their place. The replica must be stopped before the sandbox is.
func (s *Sandbox) StartReplica(ctx context.Context, args ...string) (_ *Replica, err error) {
	r := &Replica{}
	if r.port, err = reservePort(); err != nil {
		return nil, fmt.Errorf("reserving a loopback port: %w", err)
	}
	if err := s.startAPIServer(ctx, &r.process, r.port, fmt.Sprintf("kube-apiserver-%d.log", r.port.number), args); err != nil {
		_ = r.Stop() // the failure to start is the one to report
		return nil, err
	}
	return r, nil
}

// ConfigFor returns a copy of a caller's configuration that points at the replica.
func (r *Replica) ConfigFor(caller *rest.Config) *rest.Config {
	config := rest.CopyConfig(caller)
	config.Host = r.port.url("https")
	return config
}

// Stop ends the process and waits for it.
func (r *Replica) Stop() error {
	defer r.port.release()
	return r.process.Load().kill()
}
