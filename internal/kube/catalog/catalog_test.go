package catalog

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

var pods = schema.GroupVersionResource{Version: "v1", Resource: "pods"}

func resourceIn(group, resource string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: group + ".example.com", Version: "v1", Resource: resource}
}

func inVersion(gvr schema.GroupVersionResource, version string) schema.GroupVersionResource {
	return gvr.GroupResource().WithVersion(version)
}

func selectsBy(r *Resource, label string) bool {
	_, err := selector.New(r.Schema, "", nil, fields.OneTermEqualSelector(label, ""))
	return err == nil
}

func (r running) wantFind(name, want string) {
	r.t.Helper()
	var got string
	if found := r.Find(name); found != nil {
		got = found.String()
	}
	if got != want {
		r.t.Errorf("Find(%q) = %q, want %q", name, got, want)
	}
}

func testHasBuiltInResourcesOnceStarted(t *testing.T, c cluster) {
	// Being forbidden to read definitions and APIServices must not hold up the start.
	for _, r := range []running{c.catalog(c.Admin()), c.catalog(c.userWhoReads("nothing"))} {
		for _, want := range []struct {
			schema.GroupVersionResource
			kind, path            string
			namespaced, watchable bool
			label                 string
		}{
			{pods, "Pod", "/api/v1/namespaces/a/pods", true, true, "spec.nodeName"},
			{pods.GroupVersion().WithResource("componentstatuses"), "ComponentStatus", "/api/v1/componentstatuses", false, false, "metadata.name"},
			{schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}, "Job", "/apis/batch/v1/namespaces/a/jobs", true, true, "status.successful"},
			{Definitions, "CustomResourceDefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", false, true, "metadata.name"},
			{APIServices, "APIService", "/apis/apiregistration.k8s.io/v1/apiservices", false, true, "metadata.name"},
		} {
			var namespace string
			if want.namespaced {
				namespace = "a"
			}
			got := r.Lookup(want.GroupVersionResource)
			if got == nil || got.Origin != BuiltIn || got.Kind != want.kind || got.ListKind != want.kind+"List" || got.Namespaced != want.namespaced ||
				got.Path(namespace) != want.path || got.Supports("list", "watch") != want.watchable || !selectsBy(got, want.label) {
				t.Errorf("got %#v, want %+v", got, want)
			}
		}
		for _, absent := range []schema.GroupVersionResource{inVersion(pods, "v2"), pods.GroupVersion().WithResource("pods/log")} {
			if got := r.Lookup(absent); got != nil {
				t.Errorf("has %s", got)
			}
		}
	}
}

func testFindsResourcesByTheirUsualNames(_ *testing.T, c cluster) {
	r, widgets := c.catalog(c.Admin()), resourceIn("find", "widgets")
	c.define(inVersion(widgets, "v2alpha1"), "Widget", "v1", "v1beta1")
	r.await(widgets, served)

	for name, want := range map[string]string{
		"pods":                                 "pods.v1",
		"Pods.v1":                              "pods.v1",
		"events":                               "events.v1",
		"deployments.apps":                     "deployments.v1.apps",
		"deployments.v1.apps":                  "deployments.v1.apps",
		"horizontalpodautoscalers.autoscaling": "horizontalpodautoscalers.v2.autoscaling",
		"widgets.find.example.com":             "widgets.v1.find.example.com",
		"widgets.v1beta1.find.example.com":     "widgets.v1beta1.find.example.com",
		"widgets.v3.find.example.com":          "",
		"deployments":                          "",
		"pods/log":                             "",
		"":                                     "",
	} {
		r.wantFind(name, want)
	}
}

func testFollowsADefinitionFromCreationToDeletion(t *testing.T, c cluster) {
	r, widgets := c.catalog(c.Admin()), resourceIn("life", "widgets")
	beta := inVersion(widgets, "v1beta1")
	c.define(widgets, "Widget", beta.Version)
	created := r.await(widgets, served)
	if created.Origin != Custom || created.Kind != "Widget" || created.ListKind != "WidgetCollection" || !created.Namespaced ||
		!created.Supports("get", "list", "watch") || selectsBy(created, "color") {
		t.Errorf("got %#v", created)
	}

	c.awaitCondition(widgets, "Established", "True")
	c.set(widgets, "/metadata/labels", map[string]string{"a": "b"})
	c.catchUp(r, widgets.Group)
	if r.Lookup(widgets) != created {
		t.Error("a change that does not affect serving replaced the resource")
	}

	c.set(widgets, "/spec/versions/0/selectableFields", []any{map[string]string{"jsonPath": ".color"}})
	selectable := r.await(widgets, otherThan(created))
	if !selectsBy(selectable, "color") || selectsBy(r.Lookup(beta), "color") {
		t.Error("the selectable field is not in just its own version")
	}

	// A default changes objects with no event, so a mirror must be refilled.
	c.set(widgets, "/spec/versions/0/schema/openAPIV3Schema/properties/color/default", "red")
	r.await(widgets, otherThan(selectable))

	c.set(widgets, "/spec/versions/1/served", false)
	r.await(beta, gone)
	c.undefine(widgets)
	r.await(widgets, gone)
}

func testServesAConflictingDefinitionOnceItWins(t *testing.T, c cluster) {
	r, first, second := c.catalog(c.Admin()), resourceIn("conflict", "firsts"), resourceIn("conflict", "seconds")
	c.define(first, "Widget")
	c.awaitCondition(first, "Established", "True")
	c.define(second, "Widget")
	c.awaitCondition(second, "NamesAccepted", "False")
	c.catchUp(r, first.Group)
	if r.Lookup(first) == nil || r.Lookup(second) != nil {
		t.Fatalf("has %v and %v, want only the first", r.Lookup(first), r.Lookup(second))
	}

	c.undefine(first)
	if got := r.await(second, served); got.Kind != "Widget" {
		t.Errorf("got %#v", got)
	}
}

func testKeepsAcceptedNamesWhenARenameConflicts(t *testing.T, c cluster) {
	r, holder, renamed := c.catalog(c.Admin()), resourceIn("rename", "holders"), resourceIn("rename", "renameds")
	c.define(holder, "Holder")
	c.define(renamed, "Renamed")
	c.awaitCondition(holder, "Established", "True")
	c.awaitCondition(renamed, "Established", "True")

	c.set(renamed, "/spec/names/listKind", "HolderCollection")
	c.awaitCondition(renamed, "NamesAccepted", "False")
	c.catchUp(r, holder.Group)
	during := r.Lookup(renamed)
	if during == nil || during.ListKind != "RenamedCollection" {
		t.Fatalf("during the conflict, got %#v", during)
	}

	// Now only the status changes.
	c.undefine(holder)
	if got := r.await(renamed, otherThan(during)); got == nil || got.ListKind != "HolderCollection" {
		t.Errorf("after the conflict, got %#v", got)
	}
}

func testAnAPIServiceHidesADefinition(t *testing.T, c cluster) {
	r, widgets := c.catalog(c.Admin()), resourceIn("hidden", "widgets")
	c.define(widgets, "Widget", "v1beta1")
	r.await(widgets, served)

	c.delegate(widgets.GroupVersion())
	r.await(widgets, func(got *Resource) bool { return got == nil || got.Origin == Aggregated })
	c.eventually("Find takes the version that is left", func() bool {
		return r.Find(widgets.GroupResource().String()) == r.Lookup(inVersion(widgets, "v1beta1"))
	})

	check(t, c.admin.Resource(APIServices).Delete(t.Context(), serviceName(widgets.GroupVersion()), metav1.DeleteOptions{}))
	r.await(widgets, func(got *Resource) bool { return got != nil && got.Origin == Custom })
}

func testAnAPIServiceTakesOverABuiltInVersion(_ *testing.T, c cluster) {
	r := c.catalog(c.Admin())
	autoscalers := schema.GroupVersionResource{Group: "autoscaling", Version: "v1", Resource: "horizontalpodautoscalers"}
	r.await(autoscalers, served)
	c.delegate(autoscalers.GroupVersion())
	r.await(autoscalers, func(got *Resource) bool { return got == nil || got.Origin == Aggregated })
}

func testUnreadableDefinitionsCountAsAggregated(t *testing.T, c cluster) {
	widgets := resourceIn("unreadable", "widgets")
	c.define(widgets, "Widget")
	c.awaitDiscovery(widgets)
	for _, r := range []running{c.catalog(c.userWhoReads("neither")), c.catalog(c.userWhoReads("services", APIServices))} {
		if got := r.Lookup(widgets); got == nil || got.Origin != Aggregated || got.Kind != "Widget" {
			t.Errorf("got %#v", got)
		}
	}
}

func testFollowsDefinitionsWithoutReadingAPIServices(t *testing.T, c cluster) {
	widgets := resourceIn("no-services", "widgets")
	c.define(widgets, "Widget")
	c.awaitDiscovery(widgets)
	r := c.catalog(c.userWhoReads("definitions", Definitions))
	if got := r.Lookup(widgets); got == nil || got.Origin != Custom {
		t.Errorf("got %#v", got)
	}
	c.undefine(widgets)
	r.await(widgets, gone)
}

func testOutlastsARestart(t *testing.T, c cluster) {
	r, before, after := c.catalog(c.Admin()), resourceIn("restart", "befores"), resourceIn("restart", "afters")
	c.define(before, "Before")
	held := []*Resource{r.Lookup(pods), r.await(before, served)}
	wantHeld := func(when string) {
		for _, want := range held {
			if got := r.Lookup(want.GroupVersionResource); got != want {
				t.Errorf("%s, %s is %#v", when, want, got)
			}
		}
	}

	check(t, c.KillAPIServer())
	wantHeld("while the server is away")
	check(t, c.StartAPIServer(t.Context()))
	c.define(after, "After")
	r.await(after, served)
	check(t, r.discover(t.Context()))
	wantHeld("after the restart")
}
