package gc_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/gc"
	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestCollectorFollowsADefinition(t *testing.T) {
	p := newProxy()
	c := startCollector(t, p.config(), worldResources)
	w := newWorld(t, "a", "b", "early novelty9")
	c.settle()
	definitions, name := objects.Resource(catalog.Definitions), novelty.resource().GroupResource().String()
	serve := func(v1, v1beta1 bool) {
		patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/versions/0/served", "value": %t},
			{"op": "replace", "path": "/spec/versions/1/served", "value": %t}]`, v1, v1beta1)
		_, err := definitions.Patch(t.Context(), name, types.JSONPatchType, patch, metav1.PatchOptions{})
		must(t, err)
		must(t, novelty.awaitServed(t.Context(), v1))
	}

	t.Log("An orphan deletion waits for a dependent whose definition the collector has yet to hear of.")
	resume := p.stall("customresourcedefinitions")
	must(t, novelty.define(t.Context()))
	w.create("novelty1 a", "novelty2 b", "novelty3", "c novelty3", "novelty4", "d novelty4")
	lists := p.count("GET", "/customresourcedefinitions")
	w.delete("a", orphan)
	must(t, poll(t, func() bool { return p.count("GET", "/customresourcedefinitions") > lists }))
	resume()
	w.await("b", "novelty1", "novelty2 b", "novelty3", "c novelty3", "novelty4", "d novelty4")

	t.Log("A cascade starts from the new kind.")
	w.delete("novelty3", background)
	w.await("b", "novelty1", "novelty2 b", "novelty4", "d novelty4")

	t.Log("An owner is not gone while it cannot be read in the version that its dependent names.")
	serve(false, true)
	c.settle()
	older := objects.Resource(novelty.resource().GroupResource().WithVersion("v1beta1")).Namespace(novelty.namespace)
	must(t, older.Delete(t.Context(), w.nameOf("novelty4"), metav1.DeleteOptions{}))
	c.settle()
	_, err := configMap.client().Get(t.Context(), w.nameOf("d"), metav1.GetOptions{})
	must(t, err)

	t.Log("While no version is served, what may be stored holds up an orphan deletion.")
	serve(false, false)
	w.delete("b", orphan)
	c.expectObstacle(w.nameOf("b"), "its finalizer orphan stays", name, "no version")
	serve(true, true)
	c.settle()
	w.expect("novelty1", "novelty2")

	t.Log("A cascade that has begun outlives the definition, and the informer does not.")
	p.Fail(func(r *http.Request) error {
		if r.Method == http.MethodDelete {
			return errors.New("not yet")
		}
		return nil
	})
	w.create("e novelty1")
	w.delete("novelty1", background)
	must(t, poll(t, func() bool { return p.count("DELETE", w.nameOf("e")) > 0 }))
	must(t, definitions.Delete(t.Context(), name, metav1.DeleteOptions{}))
	must(t, novelty.awaitServed(t.Context(), false))
	c.expectObstacle(w.nameOf("e"), "cannot delete it", "not yet")
	p.Fail(nil)
	c.settle()
	delete(w.kinds, novelty)
	w.expect()
	must(t, poll(t, func() bool { return p.openWatches(novelty.resource().Resource) == 0 }))
	requests := p.count("novel.kubefan.io")
	c.settle()
	if more := p.count("novel.kubefan.io") - requests; more > 0 {
		t.Errorf("made %d more requests for the deleted resource", more)
	}
}

func TestDeletedDefinitionTakesItsObjectsDependents(t *testing.T) {
	must(t, passing.define(t.Context()))
	p := newProxy()
	c := startCollector(t, p.config(), gc.Options{Resources: []string{"configmaps", "passings"}})
	w := newWorld(t, "passing1", "a passing1", "b a", "passing2 +orphan", "c passing2", "passing3", "d", "e passing3 d", "passing4", "f passing4")
	older := w.reference("passing4")
	older.APIVersion += "beta1"
	w.patch("f", map[string]any{"ownerReferences": []metav1.OwnerReference{older}})
	c.settle()

	t.Log("No owner can be read in time, and the last deletion is overtaken by that of the definition.")
	p.Fail(func(r *http.Request) error {
		if strings.Contains(r.URL.Path, "/passings/") && r.Method == http.MethodGet {
			return errors.New("too late")
		}
		return nil
	})
	// The server would delete these in the same way, but then waits 5 s for the orphan finalizer.
	must(t, passing.client().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: "metadata.name!=" + w.nameOf("passing3")}))
	w.await("a passing1", "b a", "c", "passing3", "d", "e passing3 d", "f passing4")
	resume := p.stall("passings")
	must(t, objects.Resource(catalog.Definitions).Delete(t.Context(), passing.resource().GroupResource().String(), metav1.DeleteOptions{}))
	must(t, passing.awaitServed(t.Context(), false))
	delete(w.kinds, passing)
	w.await("c", "d", "e passing3 d")
	resume()
	c.settle()
	w.expect("c", "d", "e d")
}

// listedRole returns an account with the documented role for some resources of the core group.
func listedRole(t *testing.T, resources ...string) (config *rest.Config, grant func(...string)) {
	config, role := accountWith(t, []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: resources, Verbs: []string{"get", "list", "watch", "patch", "delete"}},
		{APIGroups: []string{"apiextensions.k8s.io"}, Resources: []string{"customresourcedefinitions"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{"apiregistration.k8s.io"}, Resources: []string{"apiservices"}, Verbs: []string{"list", "watch"}},
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
	})
	return config, func(more ...string) {
		role.Rules[0].Resources = append(role.Rules[0].Resources, more...)
		_, err := admin.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{})
		must(t, err)
	}
}

// accountWith returns an account that has a new ClusterRole with these rules.
func accountWith(t *testing.T, rules []rbacv1.PolicyRule) (*rest.Config, *rbacv1.ClusterRole) {
	name := "collector-" + rand.Text()
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
	role, err := admin.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	must(t, err)
	_, err = admin.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name}},
	}, metav1.CreateOptions{})
	must(t, err)
	config, err := cluster.CertificateUser(name)
	must(t, err)
	return config, role
}

func TestForbiddenResourceHoldsOnlyFinalizersAndSaysWhy(t *testing.T) {
	config, grant := listedRole(t, "configmaps")
	c := startCollector(t, config, gc.Options{Resources: []string{"configmaps", "secrets"}})
	w := newWorld(t, "a", "secret a", "b a", "c", "d c!", "secret2 d! +hold", "e", "f e")
	w.delete("a", orphan)
	w.delete("c", foreground)
	w.delete("e", background)
	w.await("a +orphan ...", "secret a", "b", "c +foreground ...", "d c! +foreground ...", "secret2 d! +hold")
	c.expectObstacle(w.nameOf("a"), "cannot see all of secrets", "forbidden")
	if event := w.awaitEvent("a", "FinalizerHeld"); !strings.Contains(event.Message, "secrets") {
		t.Errorf("the event says %q, want the resource", event.Message)
	}

	grant("secrets")
	w.await("secret", "b", "c +foreground ...", "d c! +foreground ...", "secret2 d! +hold ...")
	w.lift("secret2")
	w.await("secret", "b")
}

func TestIgnoredResourceIsNeverTouched(t *testing.T) {
	p := newProxy()
	w := newWorld(t, "a", "secret1 a", "b a", "secret2 ghost", "c secretghost")
	w.delete("a", orphan)
	startCollector(t, p.config(), gc.Options{IgnoreResources: []string{"Secret"}}).settle()
	w.expect("secret1 a", "b", "secret2 ghost", "c secretghost")
	if n := p.count("/secrets"); n > 0 {
		t.Errorf("made %d requests for secrets", n)
	}
}

func TestUnavailableAPIHoldsFinalizersUnlessItIsIgnored(t *testing.T) {
	var service unstructured.Unstructured
	must(t, service.UnmarshalJSON([]byte(`{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.away.kubefan.io"},
		"spec": {"group": "away.kubefan.io", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1,
			"insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "none"}}}`)))
	services := objects.Resource(catalog.APIServices)
	_, err := services.Create(t.Context(), &service, metav1.CreateOptions{})
	must(t, err)
	defer func() { must(t, services.Delete(context.Background(), service.GetName(), metav1.DeleteOptions{})) }()

	w := newWorld(t, "a", "b a", "c ghost")
	w.delete("a", orphan)
	options := gc.Options{Resources: []string{"configmaps", "things.away.kubefan.io"}}
	c := startCollector(t, cluster.Admin(), options)
	c.expectObstacle(w.nameOf("a"), "*.away.kubefan.io")
	w.expect("a +orphan ...", "b")
	c.Stop()

	options.IgnoreResources = []string{"*.away.kubefan.io"}
	startCollector(t, cluster.Admin(), options).settle()
	w.expect("b")
}

func TestResourceWhoseDeletesHangDelaysNoOther(t *testing.T) {
	p := newProxy()
	release := p.Hold(proxy.PathHas("DELETE", "/widgets/"))
	const workers = 20
	hanging := newWorld(t)
	for i := range workers + 1 {
		hanging.create(fmt.Sprint("widget", i, " ghost"))
	}
	c := startCollector(t, p.config(), worldResources)
	must(t, poll(t, func() bool { return p.count("DELETE", "/widgets/") == workers }))

	newWorld(t, "a ghost").await()
	release()
	c.settle()
	hanging.expect()
}

func TestMistakenOptionsAreRefused(t *testing.T) {
	for want, options := range map[string]gc.Options{
		`"apps/deployments" is not the name of a resource`: {IgnoreResources: []string{"apps/deployments"}},
		`"" is not the name of a resource`:                 {Resources: []string{""}},
		"namespaces cannot be deleted":                     {DeleteNamespaces: true, IgnoreResources: []string{"secrets"}},
	} {
		if _, err := gc.Start(t.Context(), cluster.Admin(), options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestStopClosesEveryWatchAndEndsSettled(t *testing.T) {
	p := newProxy()
	c := startCollector(t, p.config(), worldResources)
	c.settle()
	c.Stop()
	for _, resource := range []string{"configmaps", "widgets", "customresourcedefinitions"} {
		must(t, poll(t, func() bool { return p.openWatches(resource) == 0 }))
	}
	if err := c.Settled(t.Context()); err == nil || !strings.Contains(err.Error(), "has stopped") {
		t.Errorf("Settled returned %v, want that the collector has stopped", err)
	}
}
