// Package node is kubefan node: a read-only Kubernetes API that holds one node's objects.
//
// It is the gateway's routes and reads, in the view of that node, over copies of its
// own. A consistent read is proven against the upstream. While that cannot be reached, the
// read gets what the copies have, with a warning. Before the first sync it gets 503.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
)

// Options configure a Node. Name and Upstream must be set.
type Options struct {
	host.Options
	Name string
	// Resources, if there are any, are the plurals of all that is served beside Pods and the Node.
	Resources []string
	// CachedGets are the plurals of the resources for which a get of an object that the
	// node has needs no proof.
	CachedGets []string
	// KubeletURL, if set, is asked for logs and statistics. KubeletCAFile verifies it.
	KubeletURL, KubeletCAFile string
}

// A Node is a running kubefan node.
type Node struct {
	options Options
	host    *host.Host
	client  *upstream.Client
	kubelet *kubeletClient // nil without KubeletURL

	waitingFor atomic.Pointer[string] // until started is closed
	started    chan struct{}

	// These are set before started is closed.
	access    *access.Controller
	catalog   *catalog.Catalog
	copies    copies
	documents *documents
	api       routes.Handler
}

// New checks the options and binds the port. It asks nothing of the upstream, which may
// be away when a node boots. The node must then be Run.
func New(ctx context.Context, options Options) (n *Node, err error) {
	switch problems := validation.IsDNS1123Subdomain(options.Name); {
	case options.Name == "" || options.Name == view.Self:
		return nil, errors.New("--node-name must give the name of the Node")
	case len(problems) > 0:
		return nil, fmt.Errorf("--node-name %q is not the name of a node: %s", options.Name, problems[0])
	case options.KubeletURL == "" && options.KubeletCAFile != "":
		return nil, errors.New("--kubelet-certificate-authority has no use without --kubelet-url")
	}
	if err := cmp.Or(checkResources("--resources", options.Resources), checkResources("--cached-gets", options.CachedGets)); err != nil {
		return nil, err
	}
	n = &Node{options: options, started: make(chan struct{})}
	n.waitingFor.Store(new("waiting for the upstream"))
	if options.KubeletURL != "" {
		if n.kubelet, err = newKubeletClient(options.KubeletURL, options.KubeletCAFile); err != nil {
			return nil, err
		}
	}
	if n.host, err = host.New(options.Options); err != nil {
		return nil, err
	}
	if n.client, err = upstream.NewClient(options.Upstream); err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	if err := n.host.Bind(ctx, routes.Chain(n.serveOnceStarted, n.host.Server().Health(n.unreadiness))); err != nil {
		n.client.Close()
		return nil, err
	}
	return n, nil
}

// Run serves until ctx ends, and then shuts down gracefully.
func (n *Node) Run(ctx context.Context) error {
	defer n.client.Close()
	if n.kubelet != nil {
		defer n.kubelet.close()
	}
	return n.host.Run(ctx, func(ctx context.Context, running *sync.WaitGroup) {
		running.Go(func() {
			for since := time.Now(); ctx.Err() == nil; pause(ctx, since, nil) {
				err := n.start(ctx, running)
				if err == nil || ctx.Err() != nil {
					return
				}
				if why := "waiting for the upstream: " + err.Error(); *n.waitingFor.Swap(&why) != why {
					klog.FromContext(ctx).Error(err, "Cannot start yet, and will keep trying", "upstream", n.options.Upstream.Host)
				}
			}
		})
	})
}

// start finds out what the upstream is and what it allows, and starts the parts.
func (n *Node) start(ctx context.Context, running *sync.WaitGroup) error {
	asking, cancel := context.WithTimeout(ctx, 4*upstream.RequestTimeout)
	defer cancel()
	info, header, err := n.client.Version(asking)
	if err != nil {
		return err
	}
	if n.access, err = n.newAccess(asking); err != nil {
		return err
	}

	gateway, config := header.Get(status.SourceHeader) != "", n.options.Upstream
	if gateway {
		config = bulk.Multiplex(config)
	}
	data, err := upstream.NewClient(config)
	if err != nil {
		return err
	}
	resources, held := newCatalog(gateway, n.options.Resources)
	n.catalog, n.copies = resources, newCopies(data, &n.options, held, gateway)
	n.api = n.newAPI()
	n.documents = &documents{version: info, copies: n.copies, kubelet: n.kubelet != nil}
	if !gateway {
		klog.FromContext(ctx).Info("The upstream is not a kubefan gateway, so only Pods and the Node are served")
	}

	running.Go(func() { n.access.Run(ctx, func() { close(n.started) }) })
	running.Go(func() {
		defer data.Close()
		n.copies.run(ctx)
	})
	return nil
}

// newAccess follows RBAC and the cluster's authorities only if it may. A node may
// not, and thousands of them must not keep asking.
func (n *Node) newAccess(ctx context.Context) (*access.Controller, error) {
	if !n.client.Ready() { // one that is starting would deny everything
		return nil, errors.New("it is not ready")
	}
	var granted [3]bool
	for i, need := range []host.Need{host.RBAC, host.Authorities, host.Reviews("every caller gets 503")} {
		var err error
		if granted[i], err = need.Check(ctx, n.client); err != nil {
			return nil, err
		}
	}
	options := n.host.AccessOptions()
	options.IgnoreRBAC, options.IgnoreAuthorities = !granted[0], !granted[1]
	return access.New(ctx, n.client, options)
}

func (n *Node) unreadiness() string {
	select {
	case <-n.started:
		return n.copies.unreadiness()
	default:
		return *n.waitingFor.Load()
	}
}

// URL returns where the node API can be reached from this machine.
func (n *Node) URL() string { return n.host.URL() }

// CAFile returns the file that verifies the node API's own certificate, or "" if it was given one.
func (n *Node) CAFile() string { return n.host.CAFile() }
