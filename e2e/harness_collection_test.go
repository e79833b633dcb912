package e2e

import (
	"net/http"
	"path"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A collection is one resource in a namespace that a test has to itself.
type collection struct {
	path string
	// start is a resourceVersion at which the collection was empty. The gateway's mirrors have
	// reached it.
	start string

	apiVersion, kind, namespace string
}

func newConfigMaps(t *testing.T, p pair) collection {
	t.Helper()
	namespace := newNamespace(t)
	return collection{path: corePath(namespace, "configmaps"), apiVersion: "v1", kind: "ConfigMap", namespace: namespace}.started(t, p)
}

func newWidgets(t *testing.T, p pair) collection {
	t.Helper()
	const apiVersion = "fixtures.example.com/v1"
	namespace := newNamespace(t)
	widgets := path.Join("/apis", apiVersion, "namespaces", namespace, "widgets")
	return collection{path: widgets, apiVersion: apiVersion, kind: "Widget", namespace: namespace}.started(t, p)
}

func (c collection) started(t *testing.T, p pair) collection {
	t.Helper()
	for _, f := range mirroredForms {
		p.gateway.do(t, listOf(c.path, anyVersion).in(f)).expectStatus(t, http.StatusOK)
	}
	c.start = c.writeElsewhere(t)
	p.settle(t, c.path, c.start)
	return c
}

// eachCollection runs a subtest on a built-in and on a custom resource.
func eachCollection(t *testing.T, p pair, test func(*testing.T, collection)) {
	for name, newCollection := range map[string]func(*testing.T, pair) collection{
		"configmaps": newConfigMaps,
		"widgets":    newWidgets,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newCollection(t, p))
		})
	}
}

func (c collection) object(name string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(c.apiVersion)
	object.SetKind(c.kind)
	object.SetNamespace(c.namespace)
	object.SetName(name)
	return object
}

// add creates the named objects, and returns the last one's resourceVersion.
func (c collection) add(t *testing.T, names ...string) (resourceVersion string) {
	t.Helper()
	for _, name := range names {
		resourceVersion = create(t, c.object(name)).GetResourceVersion()
	}
	return resourceVersion
}

// writeElsewhere changes the resource outside the collection, and returns the write's resourceVersion.
func (c collection) writeElsewhere(t *testing.T) string {
	t.Helper()
	c.namespace = "default"
	return c.add(t, uniqueName("elsewhere"))
}

// writeAnotherResource moves the cluster's revision past every mirror that a
// test reads, so that a consistent read needs a proof. It returns that revision.
func writeAnotherResource(t *testing.T) string {
	t.Helper()
	return collection{apiVersion: "coordination.k8s.io/v1", kind: "Lease", namespace: "kube-node-lease"}.add(t, uniqueName("other"))
}
