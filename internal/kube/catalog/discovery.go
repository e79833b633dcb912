package catalog

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// DiscoveryTimeout bounds one reading of discovery. It is the same as client-go's default.
const DiscoveryTimeout = 32 * time.Second

const (
	discoveryInterval = time.Minute
	discoveryPause    = 500 * time.Millisecond // the least time between two readings
	// discoveryLag is how long after a change to an APIService discovery is read a second time. The
	// first reading may be too early: kube-apiserver learns of the change no sooner than the
	// catalog does, and then has to fetch the new server's resources.
	discoveryLag = 2 * time.Second
)

// keepDiscovering reads discovery until ctx ends: periodically, after a change to an APIService,
// and again after a failure.
func (c *Catalog) keepDiscovering(ctx context.Context) {
	start := sync.OnceFunc(func() { close(c.started) })
	for next := discoveryInterval; ; {
		if err := c.discover(ctx); err != nil {
			klog.FromContext(ctx).V(2).Info("Discovery failed", "err", err)
			next = 0
		} else {
			start()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(discoveryPause):
		}
		select {
		case <-ctx.Done():
			return
		case <-c.rediscover:
			next = discoveryLag
		case <-time.After(next):
			next = discoveryInterval
		}
	}
}

// discover reads discovery once, and replaces the resources that came from it.
func (c *Catalog) discover(ctx context.Context) error {
	_, lists, err := c.discovery.ServerGroupsAndResourcesWithContext(ctx)
	failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
	if err != nil && !partial {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	found := map[schema.GroupVersionResource]*Resource{}
	listed, answered := map[schema.GroupVersion]bool{}, map[string]bool{}
	for _, list := range lists {
		gv, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return err
		}
		origin := c.originOf(gv)
		listed[gv], answered[serviceName(gv)] = true, origin == Aggregated
		for _, api := range list.APIResources {
			if strings.Contains(api.Name, "/") || origin == Custom {
				continue
			}
			r := discoveredResource(gv, api, origin)
			if old := c.discovered[r.GroupVersionResource]; old != nil && old.fingerprint == r.fingerprint {
				r = old
			}
			found[r.GroupVersionResource] = r
		}
	}
	for gvr, old := range c.discovered {
		// A server that is starting or failing lists less than it serves. So keep a resource that
		// is missing if its group failed, if its APIService still exists but was not listed, or if
		// it is built in. If a built-in resource has really been removed, a request for it will say
		// so.
		gv, name := gvr.GroupVersion(), serviceName(gvr.GroupVersion())
		_, unknown := failed[gv]
		_, registered := c.services[name]
		if found[gvr] == nil && (unknown || registered && !listed[gv] || old.Origin == BuiltIn) && old.Origin == c.originOf(gv) {
			found[gvr] = old
			answered[name] = answered[name] || c.progress.answeredDiscovery[name]
		}
	}
	c.discovered, c.progress.answeredDiscovery = found, answered
	c.announce()
	return nil
}

func discoveredResource(gv schema.GroupVersion, api metav1.APIResource, origin Origin) *Resource {
	r := &Resource{
		GroupVersionResource: gv.WithResource(api.Name),
		Origin:               origin,
		Kind:                 api.Kind,
		ListKind:             api.Kind + "List",
		Namespaced:           api.Namespaced,
		Verbs:                api.Verbs,
		Schema:               selector.MetadataOnly,
		fingerprint:          fmt.Sprint(origin, api.Kind, api.Namespaced, api.Verbs),
	}
	if origin == BuiltIn {
		r.Schema = selector.BuiltIn(r.GroupResource())
	}
	return r
}

// Fixed returns a catalog of built-in resources that never changes. Do not call its Run.
func Fixed(resources map[schema.GroupVersion][]metav1.APIResource) *Catalog {
	c := &Catalog{discovered: map[schema.GroupVersionResource]*Resource{}}
	for gv, list := range resources {
		for _, api := range list {
			c.discovered[gv.WithResource(api.Name)] = discoveredResource(gv, api, BuiltIn)
		}
	}
	return c
}
