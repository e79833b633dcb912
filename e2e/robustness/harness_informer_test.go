package robustness

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// An informerKind is one of client-go's ways to make an informer.
type informerKind struct {
	name     string
	resource resource
	build    func(*rest.Config, selection) cache.SharedIndexInformer
}

var informerKinds = []informerKind{
	{"typed", pods, typedInformer},
	{"dynamic", pods, dynamicInformer},
	{"metadata", pods, metadataInformer},
	{"dynamic", widgets, dynamicInformer},
	{"metadata", widgets, metadataInformer},
}

func typedInformer(config *rest.Config, s selection) cache.SharedIndexInformer {
	return coreinformers.NewFilteredPodInformer(kubernetes.NewForConfigOrDie(config), s.namespace, 0, nil, s.narrow)
}

func dynamicInformer(config *rest.Config, s selection) cache.SharedIndexInformer {
	return dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), s.resource.GroupVersionResource, s.namespace, 0, nil, s.narrow).Informer()
}

func metadataInformer(config *rest.Config, s selection) cache.SharedIndexInformer {
	return metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), s.resource.GroupVersionResource, s.namespace, 0, nil, s.narrow).Informer()
}

func (s selection) narrow(options *metav1.ListOptions) {
	options.LabelSelector, options.FieldSelector = s.labels.String(), s.fields.String()
}

// An informer is client-go's own, with its default settings.
type informer struct {
	cache.SharedIndexInformer
	name      string
	selection selection
}

// newInformer returns an informer that connects to the first replica that is up, as
// it would through a load balancer. The test fails if it is refused.
func newInformer(t *testing.T, kind informerKind, s selection, credential *rest.Config, replicas []*replica) informer {
	name := fmt.Sprintf("the %s informer of %s on the %s gateway", kind.name, plain(s, consistentList).uri(), replicas[0].name)
	config := replicas[0].configFor(credential)
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		return firstUp(replicas).dial(ctx, network, address)
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &refusalAlarm{t: t, client: name, next: next} })
	return informer{kind.build(config, s), name, s}
}

func (i informer) cache() cached {
	c := cached{owner: i.name, selection: i.selection, synced: i.HasSynced()}
	for _, item := range i.GetStore().List() {
		c.objects = append(c.objects, objectOf(item.(metav1.Object)))
	}
	return c
}

// A refusalAlarm fails the test at a client's first 401 or 403.
type refusalAlarm struct {
	raised atomic.Bool
	t      *testing.T
	client string
	next   http.RoundTripper
}

func (a *refusalAlarm) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := a.next.RoundTrip(req)
	if err == nil && (resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden) && !a.raised.Swap(true) {
		a.t.Errorf("%q is broken: %s got %s from source %q", neverRefused, a.client, resp.Status, resp.Header.Get("X-Kubefan-Source"))
	}
	return resp, err
}
