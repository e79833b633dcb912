// Package catalog knows which resources a cluster serves right now.
//
// It learns of custom resources by watching the status of their CustomResourceDefinitions, called
// definitions here. All other resources come from discovery, which is read every minute and
// whenever an APIService changes. Without permission to watch definitions, custom resources come
// from discovery too, and count as aggregated.
//
// The catalog trails the cluster, so a resource that it lacks may have just been added. A caller
// that concludes something from a resource's absence calls [Catalog.CatchUp] first, and checks
// [Catalog.Gaps] for the places that the catalog cannot see into.
package catalog

import (
	"cmp"
	"context"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/follow"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// The resources that a catalog lists and watches.
var (
	Definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	APIServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
)

// A Catalog is the set of served resources. It is safe for concurrent use.
type Catalog struct {
	discovery  *discovery.DiscoveryClient
	dynamic    dynamic.Interface
	started    chan struct{}
	rediscover wakeup.Signal

	mu         sync.RWMutex // guards the fields below
	discovered map[schema.GroupVersionResource]*Resource
	custom     map[string][]*Resource // by the name of their definition
	services   map[string]Origin      // by the name of the APIService
	absent     map[registration]*Absence
	changed    chan struct{}
	progress   progress
	// readsDefinitions is set once a definition has been received, which shows that the catalog is
	// allowed to watch them.
	readsDefinitions bool
}

// New returns the catalog of a cluster. It is empty until Run has started.
func New(config *rest.Config) (*Catalog, error) {
	client, err := rest.HTTPClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return nil, err
	}
	return NewForClient(config, client)
}

// NewForClient is New with an HTTP client that has been made from config.
func NewForClient(config *rest.Config, client *http.Client) (*Catalog, error) {
	// The client is used for watches too, so it seldom has a timeout. Discovery needs one.
	timed := *client
	timed.Timeout = cmp.Or(client.Timeout, DiscoveryTimeout)
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, &timed)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfigAndClient(config, client)
	if err != nil {
		return nil, err
	}
	return &Catalog{
		discovery:  discoveryClient,
		dynamic:    dynamicClient,
		started:    make(chan struct{}),
		rediscover: wakeup.New(),
		custom:     map[string][]*Resource{},
		services:   map[string]Origin{},
		changed:    make(chan struct{}),
	}, nil
}

// Run keeps the catalog current until ctx ends.
func (c *Catalog) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()

	started := make(chan struct{}, 2)
	start := func() { started <- struct{}{} }
	running.Go(func() {
		follow.Run(ctx, c.dynamic.Resource(Definitions), "", follow.Handler[*unstructured.Unstructured]{
			Set: func(crd *unstructured.Unstructured) {
				if err := c.setDefinition(crd); err != nil {
					klog.FromContext(ctx).Error(err, "Cannot read a CustomResourceDefinition", "name", crd.GetName())
				}
			},
			Delete:  c.deleteDefinition,
			Started: start,
		})
	})
	running.Go(func() {
		follow.Run(ctx, c.dynamic.Resource(APIServices), "", follow.Handler[*unstructured.Unstructured]{
			Set:     c.setService,
			Delete:  c.deleteService,
			Started: start,
		})
	})
	for range cap(started) {
		select {
		case <-started:
		case <-ctx.Done():
			return
		}
	}
	c.keepDiscovering(ctx)
}

// Started is closed once the catalog has been filled.
func (c *Catalog) Started() <-chan struct{} { return c.started }

// Changed returns a channel that is closed at the next change.
func (c *Catalog) Changed() <-chan struct{} {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.changed
}

// announce wakes those who wait on Changed. The caller holds the lock.
func (c *Catalog) announce() {
	close(c.changed)
	c.changed = make(chan struct{})
}
