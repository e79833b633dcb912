package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// cascadeFromNewCRD times a definition's creation, that of an owner, a child and a
// grandchild, the owner's deletion, and the collection of the other two.
func cascadeFromNewCRD(ctx context.Context, r *rig) (res result, err error) {
	client, err := dynamic.NewForConfig(r.sandbox.Admin())
	if err != nil {
		return res, err
	}
	type times struct{ whole, cascade time.Duration }
	theirs, ours, err := onEachCollector(ctx, r, func(s *server) (times, error) {
		began := time.Now()
		kind := schema.GroupVersionKind{Group: fmt.Sprintf("p%d.bench.kubefan.io", s.pid), Version: "v1", Kind: "Thing"}
		things, err := defineThings(ctx, client, kind.GroupVersion())
		if err != nil {
			return times{}, err
		}
		var owners []metav1.OwnerReference
		for _, name := range []string{"owner", "child"} {
			thing := &unstructured.Unstructured{}
			thing.SetGroupVersionKind(kind)
			thing.SetName(name)
			thing.SetOwnerReferences(owners)
			if thing, err = things.Create(ctx, thing, metav1.CreateOptions{}); err != nil {
				return times{}, err
			}
			owners = ownedBy(thing, thing.GetAPIVersion(), kind.Kind)
		}
		configMaps := r.admin.CoreV1().ConfigMaps(podNamespace)
		grandchild := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "grandchild", OwnerReferences: owners}}
		if _, err := configMaps.Create(ctx, grandchild, metav1.CreateOptions{}); err != nil {
			return times{}, err
		}

		deleted := time.Now()
		if err := things.Delete(ctx, "owner", metav1.DeleteOptions{}); err != nil {
			return times{}, err
		}
		err = awaitGone(ctx, func(ctx context.Context) error {
			_, err := configMaps.Get(ctx, grandchild.Name, metav1.GetOptions{})
			return err
		})
		return times{time.Since(began), time.Since(deleted)}, err
	})
	if err != nil {
		return res, err
	}
	res.add(
		absolute("from a new CRD to the end of a cascade", duration(theirs.whole), duration(ours.whole), atMost(4), " s"),
		versus("of that, after the owner's deletion", duration(theirs.cascade), duration(ours.cascade), figure{}, target{}),
	)
	res.note("kube-apiserver delays a create by 2 s while its CRD is under 2 s old.")
	res.note("kube-controller-manager reads discovery every 30 s, and here it has just started.")
	return res, nil
}

// defineThings creates a CRD, and returns once it is served.
func defineThings(ctx context.Context, client dynamic.Interface, gv schema.GroupVersion) (dynamic.ResourceInterface, error) {
	var crd unstructured.Unstructured
	err := crd.UnmarshalJSON(fmt.Appendf(nil, `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": {"name": "things.%[1]s"},
		"spec": {"group": %[1]q, "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"},
			"versions": [{"name": %[2]q, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]}}`, gv.Group, gv.Version))
	if err != nil {
		return nil, err
	}
	if _, err := client.Resource(catalog.Definitions).Create(ctx, &crd, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	things := client.Resource(gv.WithResource("things")).Namespace(podNamespace)
	return things, wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := things.List(ctx, metav1.ListOptions{})
		return err == nil, nil
	})
}

// largeCascade times the background deletion of one owner's many dependents.
func largeCascade(ctx context.Context, r *rig) (res result, err error) {
	n := r.scaled(10000)
	configMaps := r.admin.CoreV1().ConfigMaps(podNamespace)
	type cost struct{ elapsed, cpu time.Duration }
	theirs, ours, err := onEachCollector(ctx, r, func(s *server) (c cost, err error) {
		owner, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "owner"}}, metav1.CreateOptions{})
		if err != nil {
			return c, err
		}
		err = inParallel(n, 16, func(i int) error {
			dependent := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: podName(i), OwnerReferences: ownedBy(owner, "v1", "ConfigMap")}}
			_, err := configMaps.Create(ctx, dependent, metav1.CreateOptions{})
			return err
		})
		if err != nil {
			return c, err
		}

		began := time.Now()
		c.cpu, err = s.cpuDuring(ctx, func() error {
			if err := configMaps.Delete(ctx, owner.Name, metav1.DeleteOptions{}); err != nil {
				return err
			}
			return wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
				left, err := configMaps.List(ctx, metav1.ListOptions{Limit: 1})
				return err == nil && len(left.Items) == 0, err
			})
		})
		c.elapsed = time.Since(began)
		return c, err
	})
	if err != nil {
		return res, err
	}
	res.add(
		versus(fmt.Sprintf("%d dependents: time until all are gone", n), duration(theirs.elapsed), duration(ours.elapsed), figure{}, atLeast(1)),
		versus("the collector's CPU", duration(theirs.cpu), duration(ours.cpu), figure{}, target{}),
	)
	res.note("Each may make %d requests a second. kube-controller-manager reads a dependent before it deletes it, and kubefan does not.", collectorQPS)
	return res, nil
}
