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

// A client reads owners and writes to objects, all under one rate limit.
type client struct {
	metadata metadata.Interface
	core     corev1client.CoreV1Interface
}

func newClient(config *rest.Config) (*client, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return nodeViewGuard{next} })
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

// A nodeViewGuard turns a 404 that a kubefan gateway made itself into an error. A gateway forwards
// a get for an object that it does not have, except in a node view. There a 404 means only that the
// object does not belong to that node, and taking the owner for gone would delete its dependents.
type nodeViewGuard struct{ next http.RoundTripper }

func (g nodeViewGuard) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := g.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusNotFound && response.Header.Get(status.SourceHeader) == status.SourceMirror {
		response.Body.Close()
		return nil, errors.New("a node's view cannot show that an object is gone; connect to the cluster or to a gateway's root")
	}
	return response, err
}

func (g nodeViewGuard) WrappedRoundTripper() http.RoundTripper { return g.next }

// An address is the resource, namespace and name under which to look for an object.
type address struct {
	resource        *catalog.Resource
	namespace, name string
}

func addressOf(o *ownership.Object) address { return address{o.Resource, o.Namespace, o.Name} }

func (c *client) in(r *catalog.Resource, namespace string) metadata.ResourceInterface {
	return c.metadata.Resource(r.GroupVersionResource).Namespace(namespace)
}

// isMissing reports whether err shows that there is no object at a. That takes a 404 whose Status
// names the object. Any other 404 may come from a proxy, from a server that is starting, or for a
// resource that is no longer served.
func (a address) isMissing(err error) bool {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || failure.ErrStatus.Reason != metav1.StatusReasonNotFound || apierrors.IsUnexpectedServerError(err) {
		return false
	}
	details := failure.ErrStatus.Details
	return details != nil && details.Name == a.name && details.Group == a.resource.Group &&
		(details.Kind == a.resource.Resource || strings.EqualFold(details.Kind, a.resource.Kind))
}

// get returns the object at a, or nil if there is none. The object may be out of date, because a
// gateway with --cached-gets answers from its mirror.
func (c *client) get(ctx context.Context, a address) (*ownership.Object, error) {
	object, err := c.in(a.resource, a.namespace).Get(ctx, a.name, metav1.GetOptions{})
	switch {
	case a.isMissing(err):
		return nil, nil
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the 404 does not name it: %w", err)
	case err != nil:
		return nil, err
	}
	return ownership.NewObject(a.resource, object), nil
}

// getUncached is like get, but never returns an outdated object. It uses a consistent list by name,
// which a gateway may not answer with older data.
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
	// An empty list is not taken as evidence that the object is gone. Require a 404 that names it.
	if o, err := c.get(ctx, a); o == nil {
		return nil, err
	}
	return nil, errors.New("a get finds it and a list does not")
}

func byName(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}

// apply carries out an action on the version o. After a conflict it reads the object, and tries
// again with the new resourceVersion if only fields that the rules do not look at have changed.
//
// If the object has gone or its ownership has changed, the action may no longer be right, and apply
// returns false and no error. The informer's event for that change leads to a new decision.
func (c *client) apply(ctx context.Context, o *ownership.Object, action *ownership.Action) (applied bool, err error) {
	for range maxConflicts {
		switch err = c.write(ctx, o, action); {
		case addressOf(o).isMissing(err):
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

// write sends one delete or patch, with o's UID and resourceVersion as preconditions.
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
	patched, err := objects.Patch(ctx, o.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: componentName})
	if err == nil && !tookEffect(o, ownership.NewObject(o.Resource, patched)) {
		return errNoEffect
	}
	return err
}

// tookEffect reports whether the server's answer to a patch shows that the patch was stored. A
// mutating webhook can undo one without an error. A stored patch gives the object a new
// resourceVersion, unless it removed the last finalizer and so the object itself.
func tookEffect(before, after *ownership.Object) bool {
	ended := after.Terminating && len(after.Finalizers) == 0
	return !after.SameOwnership(before) && (ended || after.ResourceVersion != before.ResourceVersion)
}
