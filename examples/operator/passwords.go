package main

import (
	"context"
	"crypto/rand"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
)

// A Secret asks for a password with the label generateLabel=passwordKey.
const (
	generateLabel = "examples.kubefan.io/generate"
	passwordKey   = "password"
)

// passwords gives a password to each Secret that asks for one and has none.
type passwords struct {
	client client.Client
}

func setUpPasswords(mgr ctrl.Manager) error {
	scope, err := cache.NewScope(mgr, cache.ScopeOptions{Name: "passwords"})
	if err != nil {
		return err
	}
	return cache.ControllerManagedBy(scope).
		Named("passwords").
		For(&corev1.Secret{}).Where(client.MatchingLabels{generateLabel: passwordKey}).
		Complete(&passwords{client: scope.GetClient()})
}

func (p *passwords) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	// A Secret that leaves the filter is reconciled once more. A plain Get would fetch it from
	// the server, although it is no longer ours; with OnlyWatched it is NotFound.
	secret := &corev1.Secret{}
	if err := p.client.Get(ctx, request.NamespacedName, secret, cache.OnlyWatched); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if len(secret.Data[passwordKey]) > 0 {
		return ctrl.Result{}, nil
	}
	secret.StringData = map[string]string{passwordKey: rand.Text()}
	return ctrl.Result{}, p.client.Update(ctx, secret)
}
