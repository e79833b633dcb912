package authority

import (
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	metav1apply "k8s.io/client-go/applyconfigurations/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/install"
)

const fieldManager = "kubefan"

// publish puts the CA wherever the chart has left room for it. It writes only what differs, and
// tries each place whatever becomes of the others.
func (k *Keeper) publish(ctx context.Context, service *corev1.Service) error {
	published, err := k.client.CoreV1().ConfigMaps(k.service.Namespace).Get(ctx, k.service.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var extra []*x509.Certificate
	if pem := published.Data[install.ExtraCAKey]; pem != "" {
		if extra, err = certutil.ParseCertsPEM([]byte(pem)); err != nil {
			return fmt.Errorf("the %s of the ConfigMap %s: %w", install.ExtraCAKey, k.service, err)
		}
	}
	bundle, err := install.Bundle(extra, k.ca.chain)
	if err != nil {
		return err
	}
	errs := []error{k.publishInConfigMap(ctx, published, bundle, service)}
	if k.options.WebhookConfiguration != "" {
		errs = append(errs, k.publishInWebhooks(ctx, bundle))
	}
	if k.options.APIService != "" {
		errs = append(errs, k.publishInAPIService(ctx, bundle))
	}
	if k.options.NodeService != "" {
		errs = append(errs, k.keepNodeSecret(ctx, bundle, service))
	}
	return errors.Join(errs...)
}

func (k *Keeper) publishInConfigMap(ctx context.Context, published *corev1.ConfigMap, bundle string, service *corev1.Service) error {
	var clusterIP string
	if all := clusterIPs(service); len(all) > 0 {
		clusterIP = all[0]
	}
	if published.Data[install.CAKey] == bundle && published.Data[install.ClusterIPKey] == clusterIP {
		return nil
	}
	_, err := k.client.CoreV1().ConfigMaps(published.Namespace).Apply(ctx,
		corev1apply.ConfigMap(published.Name, published.Namespace).WithData(map[string]string{install.CAKey: bundle, install.ClusterIPKey: clusterIP}),
		metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}

func (k *Keeper) publishInWebhooks(ctx context.Context, bundle string) error {
	configurations := k.client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	configuration, err := configurations.Get(ctx, k.options.WebhookConfiguration, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var changed bool
	for i := range configuration.Webhooks {
		if client := &configuration.Webhooks[i].ClientConfig; string(client.CABundle) != bundle {
			client.CABundle, changed = []byte(bundle), true
		}
	}
	if changed {
		_, err = configurations.Update(ctx, configuration, metav1.UpdateOptions{FieldManager: fieldManager})
	}
	return ignoreConflict(err)
}

func (k *Keeper) publishInAPIService(ctx context.Context, bundle string) error {
	services, encoded := k.dynamic.Resource(catalog.APIServices), base64.StdEncoding.EncodeToString([]byte(bundle))
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	service, err := services.Get(ctx, k.options.APIService, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if current, _, _ := unstructured.NestedString(service.Object, "spec", "caBundle"); current == encoded {
		return nil
	}
	_, err = services.Patch(ctx, k.options.APIService, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"caBundle":%q}}`, encoded), metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

// keepNodeSecret issues the certificate of kubefan node. Its key is on every node, so it has none
// of the gateway's names. The gateway's Service owns the Secret, which thus goes with the release.
func (k *Keeper) keepNodeSecret(ctx context.Context, bundle string, owner *corev1.Service) error {
	secrets := k.client.CoreV1().Secrets(k.service.Namespace)
	hosts := serviceNames(types.NamespacedName{Namespace: k.service.Namespace, Name: k.options.NodeService})
	secret, err := secrets.Get(ctx, k.nodeSecret(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{}
	} else if err != nil {
		return err
	}
	pair := keyPairIn(secret)
	if current, err := pair.parse(); err != nil || !k.ca.vouchesFor(current.Leaf, hosts) {
		if pair, err = k.ca.issue("kubefan-node", hosts); err != nil {
			return err
		}
	} else if string(secret.Data[install.CAKey]) == bundle {
		return nil
	}
	_, err = secrets.Apply(ctx, corev1apply.Secret(k.nodeSecret(), k.service.Namespace).
		WithOwnerReferences(metav1apply.OwnerReference().WithAPIVersion("v1").WithKind("Service").WithName(owner.Name).WithUID(owner.UID)).
		WithType(corev1.SecretTypeTLS).WithData(pair.data()).WithData(map[string][]byte{install.CAKey: []byte(bundle)}),
		metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	return err
}

func (k *Keeper) nodeSecret() string { return k.options.NodeService + "-tls" }

// ignoreConflict is for a write that lost to another change. That change is watched, and brings a new round.
func ignoreConflict(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}
