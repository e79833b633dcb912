package demo

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/connrotation"
)

// agents are the demo's own clients. Like a kubelet, each has its node's certificate, its own
// connection, and stock informers on its Node and on the pods bound to it.
type agents struct {
	informers []cache.Controller
	dialer    *connrotation.Dialer
	events    atomic.Int64 // changes received by all of them, not counting the initial state
}

func newAgents(configFor func(user string, groups ...string) (*rest.Config, error)) (*agents, error) {
	a := &agents{dialer: connrotation.NewDialer(new(net.Dialer).DialContext)}
	for node := range nodeCount {
		name := nodeName(node)
		config, err := configFor("system:node:"+name, user.NodesGroup)
		if err != nil {
			return nil, err
		}
		config.Dial = a.dialer.DialContext
		client, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		a.addInformer(client, "nodes", &corev1.Node{}, fields.OneTermEqualSelector(metav1.ObjectNameField, name))
		a.addInformer(client, "pods", &corev1.Pod{}, fields.OneTermEqualSelector("spec.nodeName", name))
	}
	return a, nil
}

func (a *agents) addInformer(client corev1client.CoreV1Interface, resource string, example runtime.Object, selector fields.Selector) {
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), resource, metav1.NamespaceAll, selector),
		ObjectType:    example,
		Handler: cache.ResourceEventHandlerDetailedFuncs{
			AddFunc: func(_ any, initial bool) {
				if !initial {
					a.events.Add(1)
				}
			},
			UpdateFunc: func(_, _ any) { a.events.Add(1) },
			DeleteFunc: func(any) { a.events.Add(1) },
		},
	})
	a.informers = append(a.informers, informer)
}

// start runs the informers, and returns a function that stops them and waits.
func (a *agents) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, informer := range a.informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
		a.dialer.CloseAll() // otherwise the gateway's shutdown would wait for these connections
	}
}

func (a *agents) awaitSync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	for _, informer := range a.informers {
		if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			return ctx.Err()
		}
	}
	return nil
}
