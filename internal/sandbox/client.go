package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"k8s.io/client-go/rest"
)

// A Client is a program that runs against the sandbox. On Linux it does not outlive its parent.
type Client struct {
	process *process
}

// StartClient runs a program with a last argument of --kubeconfig, for config, until Kill or Stop.
func (s *Sandbox) StartClient(config *rest.Config, path string, args ...string) (*Client, error) {
	dir, err := os.MkdirTemp(s.dir, filepath.Base(path)+"-")
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := WriteKubeconfig(kubeconfig, config); err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Args = append(cmd.Args, "--kubeconfig="+kubeconfig)
	p, err := startProcess(cmd, filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients = append(s.clients, p)
	return &Client{process: p}, nil
}

func (s *Sandbox) killClients() (err error) {
	s.mu.Lock()
	clients := s.clients
	s.mu.Unlock()
	for _, p := range clients {
		err = errors.Join(err, p.kill())
	}
	return err
}

// StartGarbageCollector runs kube-controller-manager with its garbage collector and no other
// controller, building it first if need be. It listens on no port.
func (s *Sandbox) StartGarbageCollector(ctx context.Context, progress io.Writer, config *rest.Config, args ...string) (*Client, error) {
	path, err := EnsureControllerManager(ctx, progress)
	if err != nil {
		return nil, err
	}
	return s.StartClient(config, path, append([]string{"--controllers=garbage-collector-controller", "--leader-elect=false", "--secure-port=0"}, args...)...)
}

// PID returns the program's process id.
func (c *Client) PID() int { return c.process.pid() }

// Kill ends the program as a crash would. If it had ended by itself, the error quotes its log.
func (c *Client) Kill() error {
	if !c.process.running() {
		return c.process.exitError()
	}
	return c.process.kill()
}
