package informers

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/follow"
	"github.com/kubefan/kubefan/internal/kube/selector"
)

// clients makes the API clients of a pool. They share one HTTP client. As in controller-runtime,
// each informer has an API client of its own, and so its own rate limit.
type clients struct {
	config    *rest.Config
	http      *http.Client
	scheme    *runtime.Scheme
	codecs    serializer.CodecFactory
	discovery *discovery.DiscoveryClient
}

func newClients(options Options) (c *clients, err error) {
	c = &clients{
		config: rest.CopyConfig(options.Config),
		http:   options.HTTPClient,
		scheme: options.Scheme,
		codecs: serializer.NewCodecFactory(options.Scheme),
	}
	if c.config.UserAgent == "" {
		c.config.UserAgent = rest.DefaultKubernetesUserAgent()
	}
	if c.http == nil {
		if c.http, err = rest.HTTPClientFor(c.config); err != nil {
			return nil, err
		}
	}
	c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(c.config, c.http)
	return c, err
}

// An endpoint lists and watches one resource in one form.
type endpoint struct {
	namespaced bool
	in         func(namespace string) follow.Client[runtime.Object]
}

func (c *clients) endpoint(gvk schema.GroupVersionKind, r *resource, form Form) (endpoint, error) {
	e := endpoint{namespaced: r.namespaced}
	switch form {
	case Typed:
		list, err := c.scheme.New(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		if err != nil {
			return e, err
		}
		client, err := apiutil.RESTClientForGVK(gvk, false, false, c.config, c.codecs, c.http)
		e.in = func(namespace string) follow.Client[runtime.Object] {
			return typedClient{client, r.Resource, namespace, list}
		}
		return e, err
	case Unstructured:
		client, err := dynamic.NewForConfigAndClient(c.config, c.http)
		e.in = func(namespace string) follow.Client[runtime.Object] {
			return unstructuredClient{client.Resource(r.GroupVersionResource).Namespace(namespace)}
		}
		return e, err
	default:
		client, err := metadata.NewForConfigAndClient(c.config, c.http)
		e.in = func(namespace string) follow.Client[runtime.Object] {
			return metadataClient{client.Resource(r.GroupVersionResource).Namespace(namespace), gvk}
		}
		return e, err
	}
}

func (e endpoint) list(ctx context.Context, filter selector.Filter, options metav1.ListOptions) (runtime.Object, error) {
	client, options := e.narrowed(filter, options)
	return client.List(ctx, options)
}

func (e endpoint) watch(ctx context.Context, filter selector.Filter, options metav1.ListOptions) (watch.Interface, error) {
	client, options := e.narrowed(filter, options)
	return client.Watch(ctx, options)
}

// narrowed turns a filter into the client of its namespace, and options with its selectors.
func (e endpoint) narrowed(filter selector.Filter, options metav1.ListOptions) (follow.Client[runtime.Object], metav1.ListOptions) {
	namespace, label, field := filter.Request(e.namespaced)
	options.LabelSelector, options.FieldSelector = label.String(), field.String()
	return e.in(namespace), options
}

type typedClient struct {
	client              rest.Interface
	resource, namespace string
	emptyList           runtime.Object
}

func (c typedClient) request(options metav1.ListOptions) *rest.Request {
	return c.client.Get().NamespaceIfScoped(c.namespace, c.namespace != "").Resource(c.resource).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
}

func (c typedClient) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list := c.emptyList.DeepCopyObject()
	return list, c.request(options).Do(ctx).Into(list)
}

func (c typedClient) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	return c.request(options).Watch(ctx)
}

// An unstructuredClient returns its lists as a runtime.Object, as the other two clients do.
type unstructuredClient struct{ dynamic.ResourceInterface }

func (c unstructuredClient) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	return c.ResourceInterface.List(ctx, options)
}

// A metadataClient sets each object's real kind, where the server says PartialObjectMetadata.
type metadataClient struct {
	client metadata.ResourceInterface
	gvk    schema.GroupVersionKind
}

func (c metadataClient) List(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list, err := c.client.List(ctx, options)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		list.Items[i].SetGroupVersionKind(c.gvk)
	}
	return list, nil
}

func (c metadataClient) Watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := c.client.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	return drainOnStop{watch.Filter(w, func(event watch.Event) (watch.Event, bool) {
		if event.Type != watch.Error {
			event.Object.GetObjectKind().SetGroupVersionKind(c.gvk)
		}
		return event, true
	})}, nil
}

// drainOnStop empties a watch when it is stopped. Otherwise the goroutine of watch.Filter could
// block for ever, sending an event that nobody receives.
type drainOnStop struct{ watch.Interface }

func (w drainOnStop) Stop() {
	w.Interface.Stop()
	for range w.ResultChan() {
		continue
	}
}
