package main

import (
	"bytes"
	"crypto/x509"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/serve/authority"
)

// newKeepers returns those of several replicas, in a new namespace with their Service and ConfigMap.
func newKeepers(t *testing.T, replicas int) (release, []*authority.Keeper) {
	ns := newNamespace(t, "ca")
	ns.setConfigMap(ns.name, "kubefan")
	_, err := admin.CoreV1().Services(ns.name).Create(t.Context(), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 443}}},
	}, metav1.CreateOptions{})
	must(t, err)
	keepers := make([]*authority.Keeper, replicas)
	for i := range keepers {
		keepers[i], err = authority.New(cluster.Admin(), types.NamespacedName{Namespace: ns.name, Name: ns.name}, authority.Options{Secret: "ca", NodeService: "node"})
		must(t, err)
	}
	return release{name: ns.name}, keepers
}

func TestReplicasThatStartTogetherAgreeOnOneCAAndNeverLoseIt(t *testing.T) {
	t.Parallel()
	r, keepers := newKeepers(t, 8)
	var starting errgroup.Group
	for _, k := range keepers {
		starting.Go(func() error { return k.Start(t.Context()) })
	}
	must(t, starting.Wait())
	secrets, ca := admin.CoreV1().Secrets(r.name), secretData(t, r.name, "ca")
	trust := func(k *authority.Keeper, pem []byte) error {
		roots, err := certutil.NewPoolFromBytes(pem)
		must(t, err)
		_, err = k.Certificate().Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: r.name + "." + r.name + ".svc"})
		return err
	}
	for _, k := range keepers {
		must(t, trust(k, ca["tls.crt"]))
	}

	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { keepers[0].Run(t.Context()) })
	if r.published(t)["ca.crt"] != string(ca["tls.crt"]) {
		t.Error("another CA is published")
	}
	awaitSecret := func(name, key string, want []byte) {
		eventually(t, func() bool {
			secret, err := secrets.Get(t.Context(), name, metav1.GetOptions{})
			return err == nil && bytes.Equal(secret.Data[key], want)
		})
	}
	awaitSecret("node-tls", "ca.crt", ca["tls.crt"])
	must(t, secrets.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	awaitSecret("ca", "tls.key", ca["tls.key"])
	awaitSecret("node-tls", "ca.crt", ca["tls.crt"])

	// Changing the CA as the manual says: publish both, and then swap them.
	other, others := newKeepers(t, 1)
	must(t, others[0].Start(t.Context()))
	next := secretData(t, other.name, "ca")
	both := slices.Concat(ca["tls.crt"], next["tls.crt"])
	_, err := admin.CoreV1().ConfigMaps(r.name).Apply(t.Context(), corev1apply.ConfigMap(r.name, r.name).WithData(map[string]string{"extra-ca.crt": string(both)}), asTest)
	must(t, err)
	_, err = secrets.Update(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "ca"}, Type: corev1.SecretTypeTLS, Data: next}, metav1.UpdateOptions{})
	must(t, err)
	awaitSecret("node-tls", "ca.crt", both)
	eventually(t, func() bool {
		return trust(keepers[0], next["tls.crt"]) == nil && r.published(t)["ca.crt"] == string(both)
	})
}

func TestAnUnusableCAIsNamedAndNotReplaced(t *testing.T) {
	t.Parallel()
	r, keepers := newKeepers(t, 1)
	namespace{t, r.name}.setSecret("ca", "not a CA")
	before := secretData(t, r.name, "ca")
	if err := keepers[0].Start(t.Context()); err == nil || !strings.Contains(err.Error(), "in the Secret "+r.name+"/ca") || !cmp.Equal(before, secretData(t, r.name, "ca")) {
		t.Errorf("the start gave %v", err)
	}
}
