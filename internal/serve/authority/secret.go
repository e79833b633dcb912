package authority

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
)

// An unusableError says what is wrong with the stored CA. Only a person can put that right.
type unusableError struct{ error }

// keepCA makes k.ca the CA in the Secret, which it stores first if there is none, and renews if it is due.
func (k *Keeper) keepCA(ctx context.Context) error {
	secrets := k.client.CoreV1().Secrets(k.service.Namespace)
	secret, err := secrets.Get(ctx, k.options.Secret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		if secret, err = k.storeCA(ctx); apierrors.IsConflict(err) { // another replica was first
			secret, err = secrets.Get(ctx, k.options.Secret, metav1.GetOptions{})
		}
	}
	if err != nil {
		return err
	}
	ca, err := newSigner(keyPairIn(secret))
	if err != nil {
		return unusableError{fmt.Errorf("%w; repair it, or delete it to get a CA that no injected pod trusts yet", err)}
	}
	k.ca = ca
	if !ca.needsRenewal() {
		return nil
	}
	renewed, err := ca.renewed()
	if err != nil {
		return err
	}
	maps.Copy(secret.Data, renewed.data())
	if _, err := secrets.Update(ctx, secret, metav1.UpdateOptions{FieldManager: fieldManager}); err != nil {
		return err
	}
	return k.keepCA(ctx)
}

// storeCA creates the Secret, or fails with a conflict if it has another CA by now.
//
// It applies rather than creates, because RBAC can then confine the right to create to this one
// name. Its field manager is one that nobody has used, so that it may overwrite nothing.
func (k *Keeper) storeCA(ctx context.Context) (_ *corev1.Secret, err error) {
	var ca keyPair
	if k.ca != nil {
		ca = k.ca.stored
	} else if ca, err = newCA(); err != nil {
		return nil, err
	}
	secret := corev1apply.Secret(k.options.Secret, k.service.Namespace).WithType(corev1.SecretTypeTLS).WithData(ca.data())
	return k.client.CoreV1().Secrets(k.service.Namespace).Apply(ctx, secret, metav1.ApplyOptions{FieldManager: fieldManager + "-" + rand.Text()})
}
