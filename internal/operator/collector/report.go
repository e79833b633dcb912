package collector

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// report logs why o cannot be dealt with. For a finalizer that is held it also records an event.
func (c *Collector) report(ctx context.Context, o *ownership.Object, err error) {
	if causeOf(err) == Unresolved {
		klog.FromContext(ctx).Info("Keeping this object and any like it, since an owner cannot be looked up",
			"object", o.String(), "namespace", o.Namespace, "reason", err.Error())
		return
	}
	klog.FromContext(ctx).Error(err, "Cannot collect an object yet", "object", o.String(), "namespace", o.Namespace)
	if causeOf(err) == Held {
		c.recorder.Event(referenceTo(o), corev1.EventTypeWarning, "FinalizerHeld", err.Error())
	}
}

// warnOfOwnersInOtherNamespaces records the event OwnerRefInvalidNamespace for each reference to an
// owner in another namespace. Kubernetes records the same event, and its users search for it to
// find invalid references.
func (c *Collector) warnOfOwnersInOtherNamespaces(o *ownership.Object) {
	for _, ref := range o.Owners {
		if owner := c.graph.Find(ref); owner != nil && owner.Namespace != "" && owner.Namespace != o.Namespace {
			c.recorder.Eventf(referenceTo(o), corev1.EventTypeWarning, "OwnerRefInvalidNamespace",
				"its owner %s is in another namespace, and an owner must be in its dependent's or in none", ownership.OwnerName(ref))
		}
	}
}

func referenceTo(o *ownership.Object) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: o.Resource.GroupVersion().String(), Kind: o.Resource.Kind, Namespace: o.Namespace, Name: o.Name, UID: o.UID,
	}
}
