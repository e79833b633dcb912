package cache_test

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/kubefan/kubefan/cache"
)

func TestFakeScopeAnswersAsARealOneDoes(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	outside := newNamespace(t, nil)
	tenant := labels.Set{corev1.LabelMetadataName: o.namespace}
	namespace := &corev1.Namespace{}
	namespace.Name, namespace.Labels = o.namespace, tenant
	backing := fake.NewClientBuilder().WithObjects(namespace).Build()
	for _, c := range []client.Client{admin, backing} {
		for _, object := range []client.Object{
			secret(o.namespace, "red", "red=1"), secret(o.namespace, "plain", ""), secret(o.namespace, "named", ""), secret(outside, "red", "red=1"),
			referrer(o.namespace, "a", "named missing"),
		} {
			must(t, c.Create(o.ctx(), object))
		}
	}

	answers := func(c client.Client) (all []string) {
		note := func(read any, err error, found any) {
			switch {
			case apierrors.IsNotFound(err):
				found = "NotFound"
			case err != nil:
				found = fmt.Sprintf("%T", err)
			}
			all = append(all, fmt.Sprint(read, " ", found))
		}
		for _, key := range []client.ObjectKey{o.key("red"), o.key("plain"), o.key("named"), o.key("missing"), o.key("absent"), {Namespace: outside, Name: "red"}} {
			for _, options := range [][]client.GetOption{nil, {cache.OnlyWatched}} {
				var s corev1.Secret
				err := c.Get(o.ctx(), key, &s, options...)
				note(fmt.Sprint(key, options), err, s.Name)
			}
		}
		for _, options := range [][]client.ListOption{nil, {matching("red")}, {client.InNamespace(o.namespace), matching("red=2")}, {client.InNamespace(outside)}} {
			var list corev1.SecretList
			err := c.List(o.ctx(), &list, options...)
			note(options, err, describeItems(&list, client.Object.GetName))
		}
		note("undeclared", c.Get(o.ctx(), o.key("a"), &corev1.Pod{}), nil)
		note("in Reads", c.Get(o.ctx(), o.key("a"), &corev1.Service{}), nil)
		return all
	}
	for _, options := range []cache.ScopeOptions{{Namespaces: []string{o.namespace}}, {NamespaceSelector: tenant.AsSelector(), FailUncoveredReads: true}} {
		options.Name, options.Reads = "s", []client.Object{&corev1.Service{}}
		scope := o.scopeWith(options)
		must(t, cache.ControllerManagedBy(scope).For(&corev1.ConfigMap{}).
			Owns(&corev1.Secret{}).Where(matching("red")).References(&corev1.Secret{}, namesInData).Complete(make(reconciler)))
		o.wantListOf(&corev1.ConfigMapList{}, scope.GetClient(), "a")
		faked, err := cache.NewFakeScope(backing, options)
		must(t, err)
		must(t, errors.Join(faked.Watch(&corev1.ConfigMap{}, cache.Filter{}), faked.Watch(&corev1.Secret{}, red),
			faked.References(&corev1.ConfigMapList{}, &corev1.Secret{}, namesInData)))
		must(t, same("answers", answers(faked.GetClient()), answers(scope.GetClient())))
	}
}

func TestFilterMatchesWithNoServer(t *testing.T) {
	t.Parallel()
	tls := secret("a", "s", "red=1")
	tls.Type = corev1.SecretTypeTLS
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget", "spec": map[string]any{"size": int64(3)}}}
	field := func(name, value string) cache.Filter { return cache.Where(client.MatchingFields{name: value}) }
	for _, tc := range []struct {
		filter cache.Filter
		object client.Object
		want   string
	}{
		{cache.Filter{}, tls, "true"},
		{cache.Nothing(), tls, "false"},
		{cache.Nothing().Or(matching("blue")), tls, "false"},
		{cache.Nothing().Or(matching("blue")).Or(matching("red")), tls, "true"},
		{cache.Where(client.InNamespace("b")), tls, "false"},
		{cache.Where(client.InNamespace("b")), &corev1.Node{}, "true"},
		{field("type", "kubernetes.io/tls"), tls, "true"},
		{field("type", "Opaque"), tls, "false"},
		{field("type", "Opaque"), secretMetadata(), "error"},
		{field("colour", "red"), tls, "error"},
		{field("spec.size", "3"), widget, "true"},
		{field("spec.shape", "round"), widget, "false"},
		{cache.Where(client.Limit(1)), tls, "error"},
	} {
		matched, err := tc.filter.Matches(tc.object)
		got := fmt.Sprint(matched)
		if err != nil {
			got = "error"
		}
		if got != tc.want {
			t.Errorf("%s on a %T: %v, %v; want %s", tc.filter, tc.object, matched, err, tc.want)
		}
	}
}
