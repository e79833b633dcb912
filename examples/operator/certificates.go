package main

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
)

const (
	publishLabel   = "examples.kubefan.io/publish"   // on a Secret, with any value
	publishedLabel = "examples.kubefan.io/published" // on the ConfigMaps that we make
)

// certificates copies the certificate of a TLS Secret to a ConfigMap of the same name, for readers
// who may not see the private key.
type certificates struct {
	client client.Client
}

func setUpCertificates(mgr ctrl.Manager) error {
	scope, err := cache.NewScope(mgr, cache.ScopeOptions{Name: "certificates"})
	if err != nil {
		return err
	}
	return cache.ControllerManagedBy(scope).
		Named("certificates").
		For(&corev1.Secret{}).Where(client.HasLabels{publishLabel}, client.MatchingFields{"type": string(corev1.SecretTypeTLS)}).
		Owns(&corev1.ConfigMap{}).Where(client.HasLabels{publishedLabel}).
		Complete(&certificates{client: scope.GetClient()})
}

func (c *certificates) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	secret := &corev1.Secret{}
	if err := c.client.Get(ctx, request.NamespacedName, secret); err != nil {
		// This Get has no OnlyWatched, so NotFound means that the Secret was deleted. The garbage
		// collector then deletes the ConfigMap, which the Secret owns.
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// A Secret that leaves the filter is reconciled once more, which is the time to clean up.
	if !metav1.HasLabel(secret.ObjectMeta, publishLabel) || secret.Type != corev1.SecretTypeTLS {
		return ctrl.Result{}, client.IgnoreNotFound(c.withdraw(ctx, secret))
	}
	return ctrl.Result{}, c.publish(ctx, secret)
}

func (c *certificates) publish(ctx context.Context, secret *corev1.Secret) error {
	public := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: secret.Namespace, Name: secret.Name}}
	// The Get in CreateOrUpdate also finds a ConfigMap that is outside the filter: ours with its
	// label removed, or somebody else's.
	_, err := ctrl.CreateOrUpdate(ctx, c.client, public, func() error {
		if public.UID != "" && !metav1.IsControlledBy(public, secret) {
			return fmt.Errorf("a ConfigMap named %s is in the way: delete it, or use another name for the Secret", public.Name)
		}
		metav1.SetMetaDataLabel(&public.ObjectMeta, publishedLabel, "true")
		public.Data = map[string]string{corev1.TLSCertKey: string(secret.Data[corev1.TLSCertKey])}
		return ctrl.SetControllerReference(secret, public, c.client.Scheme())
	})
	return err
}

func (c *certificates) withdraw(ctx context.Context, secret *corev1.Secret) error {
	public := &corev1.ConfigMap{}
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(secret), public); err != nil || !metav1.IsControlledBy(public, secret) {
		return err
	}
	return c.client.Delete(ctx, public, client.Preconditions{UID: &public.UID})
}
