package main

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/kubefan/kubefan/cache"
)

const (
	finalizer = "examples.kubefan.io/take-down"
	// siteLabel marks the Deployments and pods that the operator makes. Its value is the site's UID.
	siteLabel = "examples.kubefan.io/site"
	// settingsAnnotation has the Secret's resourceVersion, so that a change replaces the pods.
	settingsAnnotation = "examples.kubefan.io/settings"
)

var secretOfSite = cache.ByName(func(site *Site) []string { return []string{site.Spec.SecretName} })

func setUpSites(scope *cache.Scope) error {
	return cache.ControllerManagedBy(scope).
		For(&Site{}).
		Owns(&appsv1.Deployment{}).Where(client.HasLabels{siteLabel}).
		References(&corev1.Secret{}, secretOfSite).
		Complete(&reconciler{scope.GetClient(), scope.IsLeaving})
}

type reconciler struct {
	client.Client
	isLeaving func(namespace string) bool
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	site := &Site{}
	if err := r.Get(ctx, request.NamespacedName, site, cache.OnlyWatched); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: site.Namespace, Name: site.Name}}
	if err := r.Get(ctx, request.NamespacedName, deployment, cache.OnlyWatched); client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	if site.DeletionTimestamp != nil || r.isLeaving(site.Namespace) {
		return ctrl.Result{}, r.takeDown(ctx, site, deployment)
	}
	return ctrl.Result{}, r.serve(ctx, site, deployment)
}

// serve creates or updates the site's Deployment. If somebody else has one of that name, the
// creation fails and is retried.
func (r *reconciler) serve(ctx context.Context, site *Site, deployment *appsv1.Deployment) error {
	if controllerutil.AddFinalizer(site, finalizer) {
		if err := r.Update(ctx, site); err != nil {
			return err
		}
	}
	var secret corev1.Secret
	if err := r.Get(ctx, client.ObjectKey{Namespace: site.Namespace, Name: site.Spec.SecretName}, &secret); err != nil {
		return client.IgnoreNotFound(err) // its creation reconciles the site again
	}

	template, exists := &deployment.Spec.Template, deployment.ResourceVersion != ""
	if exists && template.Annotations[settingsAnnotation] == secret.ResourceVersion && template.Spec.Containers[0].Image == site.Spec.Image {
		return nil
	}
	labels := map[string]string{siteLabel: string(site.UID)}
	deployment.Labels, deployment.Spec.Selector = labels, &metav1.LabelSelector{MatchLabels: labels}
	template.Labels, template.Annotations = labels, map[string]string{settingsAnnotation: secret.ResourceVersion}
	template.Spec.Containers = []corev1.Container{{
		Name:    "site",
		Image:   site.Spec.Image,
		EnvFrom: []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name}}}},
	}}
	if err := ctrl.SetControllerReference(site, deployment, r.Scheme()); err != nil {
		return err
	}
	if exists {
		return r.Update(ctx, deployment)
	}
	return r.Create(ctx, deployment)
}

func (r *reconciler) takeDown(ctx context.Context, site *Site, deployment *appsv1.Deployment) error {
	if metav1.IsControlledBy(deployment, site) {
		if err := r.Delete(ctx, deployment, client.Preconditions{UID: &deployment.UID}); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	if controllerutil.RemoveFinalizer(site, finalizer) {
		return r.Update(ctx, site)
	}
	return nil
}
