package collector

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// The rate limit for a config that has none. client-go's would be 5 requests a second.
const (
	DefaultQPS   = 50
	DefaultBurst = 100
)

const (
	requestTimeout = 30 * time.Second
	// maxConflicts is how many times in a row a write is tried on an object that keeps changing.
	maxConflicts = 5
)

var errNoEffect = errors.New("the write was accepted and had no effect; look for a mutating webhook or policy that undoes it")

// A client reads and writes single objects, under one rate limit.
type client struct {
	metadata metadata.Interface
	core     corev1client.CoreV1Interface
}

func newClient(config *rest.Config) (*client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return viewGuard{next} })
	if config.QPS == 0 {
		config.QPS = DefaultQPS
	}
	if config.Burst == 0 {
		config.Burst = DefaultBurst
	}
	if config.RateLimiter == nil && config.QPS > 0 {
		config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(config.QPS, config.Burst)
	}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &client{}
	if c.metadata, err = metadata.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	c.core, err = corev1client.NewForConfigAndClient(config, httpClient)
	return c, err
}

// A viewGuard fails a 404 that a kubefan gateway made itself. A gateway forwards the gets
// that it cannot answer, except in a node's view, where 404 means only "not on this node".
type viewGuard struct{ next http.RoundTripper }

func (g viewGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusNotFound && response.Header.Get(status.SourceHeader) == status.SourceMirror {
		response.Body.Close()
		return nil, errors.New("a node's view cannot show that an object is gone; connect to the cluster or to a gateway's root")
	}
	return response, err
}

func (g viewGuard) WrappedRoundTripper() http.RoundTripper { return g.next }

// An address is where an object would be.
type address struct {
	resource        *catalog.Resource
	namespace, name string
}

func addressOf(o *ownership.Object) address { return address{o.Resource, o.Namespace, o.Name} }

func (c *client) in(r *catalog.Resource, namespace string) metadata.ResourceInterface {
	return c.metadata.Resource(r.GroupVersionResource).Namespace(namespace)
}

// isVacant reports whether err is a 404 that names the object at a. A proxy, a server
// that is starting and a resource that is no longer served all answer 404 too.
func (a address) isVacant(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || failure.ErrStatus.Reason != metav1.StatusReasonNotFound || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := failure.ErrStatus.Details
	return details != nil && details.Name == a.name && details.Group == a.resource.Group &&
		(details.Kind == a.resource.Resource || strings.EqualFold(details.Kind, a.resource.Kind))
}

// get returns nil if there is no object at a. An object may come from a gateway's cache.
func (c *client) get(ctx context.Context, a address) (*ownership.Object, error) {
	object, err := c.in(a.resource, a.namespace).Get(ctx, a.name, metav1.GetOptions{})
	switch {
	case a.isVacant(err):
		return nil, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the 404 does not name it: %w", err)
	case err != nil:
		return nil, err
	}
	return ownership.NewObject(a.resource, object), nil
}

// getUncached looks for the object with a consistent list, which no cache answers.
func (c *client) getUncached(ctx context.Context, a address) (*ownership.Object, error) {
	list, err := c.in(a.resource, a.namespace).List(ctx, byName(a.name))
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if list.Items[i].Name == a.name {
			return ownership.NewObject(a.resource, &list.Items[i]), nil
		}
	}
	if o, err := c.get(ctx, a); o == nil {
		return nil, err
	}
	return nil, errors.New("a get finds it and a list does not")
}

func byName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// apply carries out an action, unless o has gone or its ownership has changed, of which an
// informer will tell. Every try names the resourceVersion at which the ownership was seen.
func (c *client) apply(ctx context.Context, o *ownership.Object, action *ownership.Action) (applied bool, err error) {
	for range maxConflicts {
		switch err = c.write(ctx, o, action); {
		case addressOf(o).isVacant(err):
			return false, nil
		case !apierrors.IsConflict(err):
			return err == nil, err
		}
		latest, err := c.get(ctx, addressOf(o))
		if latest == nil || !latest.SameOwnership(o) {
			return false, err
		}
		o = latest
	}
	return false, err
}

func (c *client) write(ctx context.Context, o *ownership.Object, action *ownership.Action) error {
	objects := c.in(o.Resource, o.Namespace)
	if action.Verb == ownership.Delete {
		return objects.Delete(ctx, o.Name, metav1.DeleteOptions{
			Preconditions:     &metav1.Preconditions{UID: &o.UID, ResourceVersion: &o.ResourceVersion},
			PropagationPolicy: &action.Policy,
		})
	}

	changes := map[string]any{"uid": o.UID, "resourceVersion": o.ResourceVersion}
	if action.Verb == ownership.Release {
		changes["finalizers"] = action.Finalizers
	} else {
		changes["ownerReferences"] = action.Owners
	}
	patch, err := json.Marshal(map[string]any{"metadata": changes})
	if err != nil {
		return err
	}
	patched, err := objects.Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: user})
	if err == nil && !tookEffect(o, ownership.NewObject(o.Resource, patched)) {
		return errNoEffect
	}
	return err
}

// tookEffect judges a patch by its answer. One that ends the object gets no new resourceVersion.
func tookEffect(before, after *ownership.Object) bool {
	ended := after.Terminating && len(after.Finalizers) == 0
	return !after.SameOwnership(before) && (ended || after.ResourceVersion != before.ResourceVersion)
}
