// Package demo shows the gateway at work on a machine with no cluster. It fills a sandbox with
// objects, keeps them changing, and has an agent for each node watch them through the gateway.
package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/node"
)

// readyTimeout bounds each wait for something that normally takes a second or two.
const readyTimeout = time.Minute

// Options configures Run.
type Options struct {
	// Dir receives the kubeconfig and the log. Its other files are left alone.
	Dir string
	// Out receives progress, the commands to try and the status line.
	Out io.Writer
}

// Run runs the demo until ctx ends, which is not an error, and leaves no process behind.
// It redirects the whole program's klog output to the demo's log.
func Run(ctx context.Context, opts Options) error {
	folder, err := claimFolder(opts.Dir)
	if err != nil {
		return err
	}
	defer folder.release()
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(folder.log))))

	d := &demo{folder: folder, out: opts.Out}
	if err := d.run(ctx); ctx.Err() == nil {
		return err
	}
	fmt.Fprintln(d.out, "Stopped.")
	return nil
}

type demo struct {
	folder *folder
	out    io.Writer

	sandbox *sandbox.Sandbox
	gateway *gateway.Gateway
}

func (d *demo) run(ctx context.Context) (err error) {
	fmt.Fprintln(d.out, "Starting etcd and kube-apiserver on loopback.")
	if d.sandbox, err = sandbox.Start(ctx, sandbox.Options{Progress: d.out}); err != nil {
		return err
	}
	defer func() {
		if err := d.sandbox.Stop(); err != nil {
			fmt.Fprintln(d.out, "Stopping the sandbox:", err)
		}
	}()

	fmt.Fprintf(d.out, "Creating %d nodes, %d pods, their secrets and config maps, and a CRD.\n", nodeCount, podCount)
	cluster, err := newCluster(d.sandbox.Admin())
	if err != nil {
		return err
	}
	if err := cluster.seed(ctx); err != nil {
		return fmt.Errorf("seeding the cluster: %w", err)
	}

	fmt.Fprintln(d.out, "Starting the gateway, and on each node an agent that watches through it.")
	certDir, err := os.MkdirTemp("", "kubefan-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(certDir)
	d.gateway, err = gateway.New(ctx, gateway.Options{
		Options: host.Options{
			Upstream:      d.sandbox.Admin(),
			CertDir:       certDir,
			ShutdownGrace: 100 * time.Millisecond, // there is no other replica for clients to move to
		},
	})
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return d.gateway.Run(ctx) })
	group.Go(func() error { return cluster.churn(ctx) })
	group.Go(func() error { return d.showUntilStopped(ctx) })
	return group.Wait()
}

// showUntilStopped waits for the gateway and starts the agents. It then writes the kubeconfig, prints
// the commands to try, and shows the status line until ctx ends.
func (d *demo) showUntilStopped(ctx context.Context) error {
	admin, err := d.throughGateway(d.sandbox.Admin())
	if err != nil {
		return err
	}
	if err := awaitReady(ctx, admin); err != nil {
		return fmt.Errorf("the gateway did not become ready (see %s): %w", d.folder.log.Name(), err)
	}

	nodeAPI, stopNode, err := d.startNodeAPI(ctx)
	if err != nil {
		return err
	}
	defer stopNode()
	agents, err := newAgents(d.certificateUser)
	if err != nil {
		return err
	}
	stop := agents.start(ctx)
	defer stop()
	if err := agents.awaitSync(ctx); err != nil {
		return fmt.Errorf("the node agents did not sync (see %s): %w", d.folder.log.Name(), err)
	}
	atNode := rest.CopyConfig(admin)
	atNode.Host = nodeAPI.URL()
	if err := awaitReady(ctx, atNode); err != nil {
		return fmt.Errorf("the node API did not become ready (see %s): %w", d.folder.log.Name(), err)
	}

	if err := sandbox.WriteKubeconfig(d.folder.kubeconfig, admin); err != nil {
		return err
	}
	printTour(d.out, d.gateway.URL(), nodeAPI.URL(), d.folder, d.sandbox.Kubectl())
	showStatus(ctx, d.out, func() status {
		return status{Stats: d.gateway.Stats(), events: agents.events.Load()}
	})
	return nil
}

// startNodeAPI runs kubefan node for the first node, with that node's rights. It has the
// gateway's certificate, so that one kubeconfig will do for both.
func (d *demo) startNodeAPI(ctx context.Context) (_ *node.Node, stop func(), _ error) {
	identity, err := d.certificateUser("system:node:"+nodeName(0), user.NodesGroup)
	if err != nil {
		return nil, nil, err
	}
	n, err := node.New(ctx, node.Options{Name: nodeName(0), Options: host.Options{
		Upstream: identity, CertDir: filepath.Dir(d.gateway.CAFile()), ShutdownGrace: 100 * time.Millisecond,
	}})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := n.Run(ctx); err != nil {
			klog.FromContext(ctx).Error(err, "The node API has failed")
		}
	})
	return n, func() {
		cancel()
		running.Wait()
	}, nil
}

// certificateUser issues a client certificate, and returns a config that uses it at the gateway.
func (d *demo) certificateUser(name string, groups ...string) (*rest.Config, error) {
	config, err := d.sandbox.CertificateUser(name, groups...)
	if err != nil {
		return nil, err
	}
	return d.throughGateway(config)
}

// throughGateway points a config for the sandbox at the gateway instead.
func (d *demo) throughGateway(config *rest.Config) (*rest.Config, error) {
	ca, err := os.ReadFile(d.gateway.CAFile())
	if err != nil {
		return nil, err
	}
	config.Host, config.CAData = d.gateway.URL(), ca
	return config, nil
}

func awaitReady(ctx context.Context, config *rest.Config) error {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, readyTimeout, true, func(ctx context.Context) (bool, error) {
		return client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil, nil
	})
}
