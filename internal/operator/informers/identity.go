package informers

import (
	"context"
	"net/http"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
)

const (
	// reviewInterval is how often a term that uses another identity's informer is reviewed.
	reviewInterval = 10 * time.Second
	// reviewGrace is how long the last answer stands while the server gives none.
	reviewGrace = time.Minute
)

// An Identity is a credential for the pool's cluster. A term's own informer lists and watches with
// its identity. The informer of another identity serves it only while the cluster says that its own
// could.
type Identity struct{ clients *clients }

// NewIdentity returns the identity that httpClient authenticates as.
func (p *Pool) NewIdentity(config *rest.Config, httpClient *http.Client) (*Identity, error) {
	clients, err := newClients(Options{Config: config, HTTPClient: httpClient, Scheme: p.options.Scheme})
	return &Identity{clients}, err
}

// mayUse reports whether access allows the informer of a wider term to serve t.
func (t *sharedTerm) mayUse(wide *sharedTerm) bool { return t.allowed || t.clients == wide.clients }

// updateReview starts reviewing a term when another identity's informer could serve it, and stops
// when none could.
func (k *kind) updateReview(t *sharedTerm) {
	needed := t.subscribers > 0 && slices.ContainsFunc(t.wider, func(w *sharedTerm) bool { return w.clients != t.clients })
	switch {
	case needed && t.stopReview == nil:
		r, number := k.resource.Load(), t.reviews
		t.stopReview = k.pool.runner.spawn(func(ctx context.Context) { k.reviewLoop(ctx, t, r, number) })
	case !needed && t.stopReview != nil:
		t.stopReview()
		t.stopReview, t.allowed = nil, false
		t.reviews++
	}
}

// reviewLoop keeps t.allowed current until ctx ends.
func (k *kind) reviewLoop(ctx context.Context, t *sharedTerm, r *resource, number int) {
	for answered, more := time.Now(), true; more; more = sleep(ctx, reviewInterval) {
		allowed, err := t.review(ctx, r)
		switch {
		case err == nil:
			answered = time.Now()
		case !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err) && time.Since(answered) < reviewGrace:
			klog.FromContext(ctx).V(2).Info("Cannot review a shared watch", "kind", k.gvk, "err", err)
			continue
		}
		k.mu.Lock()
		if t.reviews == number && t.allowed != allowed {
			t.allowed = allowed
			k.plan()
		}
		k.mu.Unlock()
	}
}

// review asks the cluster whether the term's identity may make the requests of its own informer.
func (t *sharedTerm) review(ctx context.Context, r *resource) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, reviewInterval)
	defer cancel()
	client, err := authorization.NewForConfigAndClient(t.clients.config, t.clients.http)
	if err != nil {
		return false, err
	}
	namespace, label, field := t.Filter.Request(r.namespaced)
	request := authorizationv1.ResourceAttributes{Group: r.Group, Version: r.Version, Resource: r.Resource, Namespace: namespace, Name: t.name}
	if raw := label.String(); raw != "" {
		request.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: raw}
	}
	if raw := field.String(); raw != "" {
		request.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: raw}
	}
	for _, verb := range []string{"list", "watch"} {
		request.Verb = verb
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &request}}
		if review, err = client.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}
