package catalog

import (
	"context"
	"encoding/json"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/sandbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only bounds a failure. It is below discoveryInterval, so that no test
// passes by the periodic reading.
const patience = discoveryInterval / 2

// A cluster is the sandbox as one test uses it.
type cluster struct {
	*sandbox.Sandbox
	t     *testing.T
	admin dynamic.Interface
}

// The subtests share one control plane, because each start costs seconds. Each has
// API groups of its own.
func TestOnARealServer(t *testing.T) {
	s, err := sandbox.Start(t.Context(), sandbox.Options{})
	check(t, err)
	t.Cleanup(func() { check(t, s.Stop()) })
	admin := dynamic.NewForConfigOrDie(s.Admin())

	// This runs first and alone: kube-apiserver does not become ready again once one
	// of its own versions has been taken over.
	t.Run("OutlastsARestart", func(t *testing.T) { testOutlastsARestart(t, cluster{s, t, admin}) })
	for name, run := range map[string]func(*testing.T, cluster){
		"HasBuiltInResourcesOnceStarted":              testHasBuiltInResourcesOnceStarted,
		"FindsResourcesByTheirUsualNames":             testFindsResourcesByTheirUsualNames,
		"FollowsADefinitionFromCreationToDeletion":    testFollowsADefinitionFromCreationToDeletion,
		"ServesAConflictingDefinitionOnceItWins":      testServesAConflictingDefinitionOnceItWins,
		"KeepsAcceptedNamesWhenARenameConflicts":      testKeepsAcceptedNamesWhenARenameConflicts,
		"AnAPIServiceHidesADefinition":                testAnAPIServiceHidesADefinition,
		"AnAPIServiceTakesOverABuiltInVersion":        testAnAPIServiceTakesOverABuiltInVersion,
		"UnreadableDefinitionsCountAsAggregated":      testUnreadableDefinitionsCountAsAggregated,
		"FollowsDefinitionsWithoutReadingAPIServices": testFollowsDefinitionsWithoutReadingAPIServices,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, cluster{s, t, admin})
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A running is a catalog that runs until its test ends.
type running struct {
	*Catalog
	t *testing.T
}

func (c cluster) catalog(config *rest.Config) running {
	c.t.Helper()
	resources, err := New(config)
	check(c.t, err)
	var run sync.WaitGroup
	c.t.Cleanup(run.Wait)
	run.Go(func() { resources.Run(klog.NewContext(c.t.Context(), logr.Discard())) })
	select {
	case <-resources.Started():
	case <-time.After(patience):
		c.t.Fatal("the catalog did not start")
	}
	return running{resources, c.t}
}

// await returns a resource once it is as wanted. It looks again only when told of a change.
func (r running) await(gvr schema.GroupVersionResource, wanted func(*Resource) bool) *Resource {
	r.t.Helper()
	for timeout := time.After(patience); ; {
		changed := r.Changed()
		resource := r.Lookup(gvr)
		if wanted(resource) {
			return resource
		}
		select {
		case <-changed:
		case <-timeout:
			r.t.Fatalf("%s is still %#v", gvr, resource)
		}
	}
}

func served(r *Resource) bool { return r != nil }
func gone(r *Resource) bool   { return r == nil }

func otherThan(old *Resource) func(*Resource) bool {
	return func(r *Resource) bool { return r != old }
}

func (c cluster) eventually(what string, holds func() bool) {
	c.t.Helper()
	if wait.PollUntilContextTimeout(c.t.Context(), 20*time.Millisecond, patience, true, func(context.Context) (bool, error) { return holds(), nil }) != nil {
		c.t.Fatalf("gave up waiting until %s", what)
	}
}

// userWhoReads returns a user who may list and watch just these resources.
func (c cluster) userWhoReads(name string, resources ...schema.GroupVersionResource) *rest.Config {
	c.t.Helper()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for _, r := range resources {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{r.Group}, Resources: []string{r.Resource}, Verbs: []string{"list", "watch"}})
	}
	rbac := kubernetes.NewForConfigOrDie(c.Admin()).RbacV1()
	_, err := rbac.ClusterRoles().Create(c.t.Context(), role, metav1.CreateOptions{})
	check(c.t, err)
	_, err = rbac.ClusterRoleBindings().Create(c.t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
	}, metav1.CreateOptions{})
	check(c.t, err)

	config, err := c.CertificateUser(name)
	check(c.t, err)
	for _, r := range resources {
		c.eventually("the grant holds", func() bool {
			_, err := dynamic.NewForConfigOrDie(config).Resource(r).List(c.t.Context(), metav1.ListOptions{Limit: 1})
			return err == nil
		})
	}
	return config
}

// define creates a namespaced definition of gvr, which is also served in other versions.
func (c cluster) define(gvr schema.GroupVersionResource, kind string, otherVersions ...string) {
	c.t.Helper()
	crd := &apiextensionsv1.CustomResourceDefinition{
		TypeMeta:   metav1.TypeMeta{APIVersion: Definitions.GroupVersion().String(), Kind: "CustomResourceDefinition"},
		ObjectMeta: metav1.ObjectMeta{Name: gvr.GroupResource().String()},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: gvr.Group,
			Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Plural: gvr.Resource, Kind: kind, ListKind: kind + "Collection"},
		},
	}
	for i, version := range append([]string{gvr.Version}, otherVersions...) {
		crd.Spec.Versions = append(crd.Spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name: version, Served: true, Storage: i == 0,
			Schema: &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{
				Description: version, Type: "object", Properties: map[string]apiextensionsv1.JSONSchemaProps{"color": {Type: "string"}},
			}},
		})
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(crd)
	check(c.t, err)
	_, err = c.admin.Resource(Definitions).Create(c.t.Context(), &unstructured.Unstructured{Object: object}, metav1.CreateOptions{})
	check(c.t, err)
}

// set changes one value, named by a JSON pointer, in the definition of gvr.
func (c cluster) set(gvr schema.GroupVersionResource, pointer string, value any) {
	c.t.Helper()
	patch, err := json.Marshal([]map[string]any{{"op": "add", "path": pointer, "value": value}})
	check(c.t, err)
	_, err = c.admin.Resource(Definitions).Patch(c.t.Context(), gvr.GroupResource().String(), types.JSONPatchType, patch, metav1.PatchOptions{})
	check(c.t, err)
}

func (c cluster) undefine(gvr schema.GroupVersionResource) {
	c.t.Helper()
	check(c.t, c.admin.Resource(Definitions).Delete(c.t.Context(), gvr.GroupResource().String(), metav1.DeleteOptions{}))
}

func (c cluster) awaitCondition(gvr schema.GroupVersionResource, condition, status string) {
	c.t.Helper()
	c.eventually(condition+" is "+status, func() bool {
		crd, err := c.admin.Resource(Definitions).Get(c.t.Context(), gvr.GroupResource().String(), metav1.GetOptions{})
		check(c.t, err)
		var d definition
		check(c.t, runtime.DefaultUnstructuredConverter.FromUnstructured(crd.Object, &d))
		return meta.IsStatusConditionPresentAndEqual(d.Status.Conditions, condition, metav1.ConditionStatus(status))
	})
}

// catchUp returns once r has seen every earlier change to a definition.
func (c cluster) catchUp(r running, group string) {
	c.t.Helper()
	marker := schema.GroupVersionResource{Group: group, Version: "v1", Resource: "markers"}
	c.define(marker, "Marker")
	r.await(marker, served)
}

// delegate hands a group and version to an API server that does not exist. Its
// Service does not either, so nothing is dialled.
func (c cluster) delegate(gv schema.GroupVersion) {
	c.t.Helper()
	patch := `{"metadata":{"labels":null},"spec":{"service":{"namespace":"default","name":"absent"},"insecureSkipTLSVerify":true}}`
	c.eventually("the APIService exists", func() bool {
		_, err := c.admin.Resource(APIServices).Patch(c.t.Context(), serviceName(gv), types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		if !apierrors.IsNotFound(err) {
			check(c.t, err)
		}
		return err == nil
	})
}

// awaitDiscovery waits until discovery lists gvr.
func (c cluster) awaitDiscovery(gvr schema.GroupVersionResource) {
	c.t.Helper()
	client := discovery.NewDiscoveryClientForConfigOrDie(c.Admin())
	c.eventually("discovery lists "+gvr.String(), func() bool {
		_, lists, _ := client.ServerGroupsAndResourcesWithContext(c.t.Context())
		listed, err := discovery.GroupVersionResources(lists)
		check(c.t, err)
		_, ok := listed[gvr]
		return ok
	})
}
