package e2e

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestTenantsKubectlWorksAcrossNamespaces(t *testing.T) {
	t.Parallel()
	m := newTeam(t)
	for _, namespace := range m.all() {
		create(t, pod(namespace, "web", ""))
		create(t, objectIn(t, "/api/v1/events", namespace, "started"))
	}
	config := startLimitedGateway(t).in("mine", m.config)
	connect(t, config).awaitKeys(t, listOf(allPods), m.own[0]+"/web", m.own[1]+"/web")
	k := newKubectl(t, config, m.own[0])

	for args, want := range map[string]string{
		"get pods -A --chunk-size=1": "0/1     Pending",
		"get ns":                     "Active",
		"get events -A":              "LAST SEEN",
		"get pods -A -o wide --sort-by=.spec.dnsPolicy": "NOMINATED NODE",
		"describe pods -A": "Status:",
	} {
		if got := k.run(t, args, ""); !strings.Contains(got, want) || !strings.Contains(got, m.own[0]) || !strings.Contains(got, m.own[1]) || strings.Contains(got, m.other) {
			t.Errorf("kubectl %s printed\n%s\nwant %q, and exactly the namespaces %q", args, got, want, m.own)
		}
	}
	k.run(t, "logs web", "") // which a pod with no node has none of
	k.run(t, "apply -f -", `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"applied"}}`)
	for args, want := range map[string]string{
		"list pods -A": "yes", "watch namespaces -A": "yes", "list pods": "yes",
		"list pods -n " + m.other: "no", "delete pods -A": "no", "list nodes -A": "no",
	} {
		if got, _ := k.command(t, "auth can-i "+args).Output(); strings.TrimSpace(string(got)) != want {
			t.Errorf("kubectl auth can-i %s printed %q, want %s", args, got, want)
		}
	}

	expectLine := k.watch(t, "get pods -A --watch --output-watch-events", 5)
	expectLine("EVENT NAMESPACE NAME READY STATUS")
	expectLine("ADDED " + m.own[0] + " web 0/1 Pending")
	expectLine("ADDED " + m.own[1] + " web 0/1 Pending")
	grant(t, m.other, m.subject, tenantRules...)
	expectLine("ADDED " + m.other + " web 0/1 Pending")
	remove(t, m.bindings[0])
	expectLine("DELETED " + m.own[0] + " web 0/1 Pending")
}

func TestUnmodifiedManagerReconcilesInAllOfItsNamespaces(t *testing.T) {
	t.Parallel()
	const widgets = "/apis/fixtures.example.com/v1/widgets"
	m := newTeam(t)
	for _, namespace := range m.all() {
		create(t, objectIn(t, widgets, namespace, "w"))
	}
	awaitReconciled := func(namespace string) {
		t.Helper()
		eventually(t, func() error {
			return admin.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "w"}, &corev1.ConfigMap{})
		})
	}

	startWidgetOperator(t, startLimitedGateway(t).in("mine", m.config), collection{apiVersion: "fixtures.example.com/v1", kind: "Widget", namespace: m.own[0]}, cache.Options{})

	awaitReconciled(m.own[0])
	awaitReconciled(m.own[1])
	grant(t, m.other, m.subject, tenantRules...)
	awaitReconciled(m.other)
}

func TestInformerOfAViewOutlastsItsTimeoutsWithNoRelist(t *testing.T) {
	t.Parallel()
	m := newTeam(t)
	caller := shared.in("mine", m.config)
	var states, resumptions atomic.Int32
	caller.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return proxy.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
			r, params := r.Clone(r.Context()), r.URL.Query()
			if params.Has("watch") && !params.Has("sendInitialEvents") {
				resumptions.Add(1)
			} else {
				states.Add(1)
			}
			params.Set("timeoutSeconds", "2")
			r.URL.RawQuery = params.Encode()
			return next.RoundTrip(r)
		})
	})
	create(t, configMap(m.own[0], "a"))
	expectChange := startInformer(t, caller, metav1.NamespaceAll, nil)
	expectChange("add a")

	for _, step := range []struct {
		change func()
		want   string
	}{
		{func() { create(t, configMap(m.own[1], "b")) }, "add b"},
		{func() { remove(t, m.bindings[0]) }, "delete a"},
		{func() { remove(t, configMap(m.own[1], "b")) }, "delete b"},
	} {
		before := resumptions.Load()
		eventually(t, func() error {
			if resumptions.Load() == before {
				return errors.New("the watch has not timed out")
			}
			return nil
		})
		step.change()
		expectChange(step.want)
	}
	if states.Load() != 1 {
		t.Errorf("the informer listed %d times", states.Load())
	}
}
