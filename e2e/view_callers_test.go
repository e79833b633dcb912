package e2e

import (
	"net/http"
	"sync"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

var readOwnNode = []rbacv1.PolicyRule{allow("get,list,watch", "pods.node.kubefan.io"), allow("get,list,watch", "secrets.node.kubefan.io")}

// expectView requires a caller to be shown exactly "here", or to be refused, by every verb.
func expectView(t *testing.T, config *rest.Config, namespace string, want int) {
	t.Helper()
	e := connect(t, config)
	var requests []request
	for _, resource := range []string{"pods", "secrets"} {
		path := corePath(namespace, resource)
		requests = append(requests, listOf(path), getOf(path+"/here"), watchOf(path, "timeoutSeconds=1"))
	}
	for i, a := range e.doAtOnce(t, requests...) {
		switch r := requests[i]; {
		case a.status != want:
			t.Errorf("%s: got %s, want status %d", r, a, want)
		case want == http.StatusOK && r.isList:
			a.body.expectNames(t, "here")
		}
	}
}

func TestViewAdmitsThreeKindsOfCallerAndNoNearMiss(t *testing.T) {
	t.Parallel()
	s, other := newBusySite(t)
	certified := func(name string, groups ...string) *rest.Config {
		config, err := cluster.CertificateUser(name, groups...)
		must(t, err)
		return config
	}
	actingAs := func(name string, groups ...string) *rest.Config {
		config := cluster.Admin()
		config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: groups}
		return config
	}

	home := newNamespace(t)
	reader, subject := newServiceAccount(t, home)
	grant(t, s.namespace, subject, allow("get,list,watch", "pods"), allow("get,list,watch", "secrets"))
	confined, ungranted, wide := newDaemon(t, home), newDaemon(t, home), newDaemon(t, home)
	grant(t, everywhere, confined.subject, readOwnNode...)
	grant(t, s.namespace, wide.subject, allow("get,list,watch", "pods"), allow("get,list,watch", "secrets"))
	_, local := confined.runOn(t, s.node, "local")
	_, remote := confined.runOn(t, other.node, "remote")
	_, localUngranted := ungranted.runOn(t, s.node, "ungranted")
	_, localWide := wide.runOn(t, s.node, "wide")

	// The cases run together to share a proof, and are too many for a parallel slot each.
	var cases sync.WaitGroup
	defer cases.Wait()
	expect := func(name string, config *rest.Config, want int) {
		cases.Go(func() { t.Run(name, func(t *testing.T) { expectView(t, config, s.namespace, want) }) })
	}
	for name, c := range map[string]struct {
		caller      *rest.Config
		named, self int // self is 0 where it is another node's view
	}{
		"one who may read outside the view": {reader, http.StatusOK, http.StatusBadRequest},
		"a pod that may too":                {localWide, http.StatusOK, http.StatusOK},
		"one who may not":                   {certified("nobody"), http.StatusForbidden, http.StatusBadRequest},
		"no credential":                     {cluster.Anonymous(), http.StatusUnauthorized, http.StatusUnauthorized},

		"the node":                          {s.kubelet(t), http.StatusOK, http.StatusOK},
		"one who impersonates the node":     {actingAs("system:node:"+s.node, "system:nodes"), http.StatusOK, http.StatusOK},
		"another node":                      {other.kubelet(t), http.StatusForbidden, 0},
		"the node's name without the group": {certified("system:node:" + s.node), http.StatusForbidden, http.StatusBadRequest},
		"the group without the prefix":      {certified(s.node, "system:nodes"), http.StatusForbidden, http.StatusBadRequest},

		"a pod on the node":                {local, http.StatusOK, http.StatusOK},
		"its twin on another node":         {remote, http.StatusForbidden, 0},
		"its account with no pod":          {confined.token(t, nil), http.StatusForbidden, http.StatusBadRequest},
		"a pod on the node with no grant":  {localUngranted, http.StatusForbidden, http.StatusForbidden},
		"one who impersonates its account": {actingAs(confined.subject.Name), http.StatusForbidden, http.StatusBadRequest},
	} {
		expect(name, shared.viewFor(c.caller, s.node), c.named)
		if c.self != 0 {
			expect(name+" as self", shared.viewFor(c.caller, "self"), c.self)
		}
	}
	expect("a pod outside any view", shared.configFor(local), http.StatusForbidden)
}

func TestPodsGrantInAViewCoversOnlyItsVerbResourceAndNamespace(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	d := newDaemon(t, newNamespace(t))
	grant(t, s.namespace, d.subject, allow("list", "pods.node.kubefan.io"), allow("list", "nodes.node.kubefan.io"), allow("list", "services.node.kubefan.io"))
	_, caller := d.runOn(t, s.node, "agent")
	e := connect(t, shared.viewFor(caller, "self"))

	e.listed(t, listOf(corePath(s.namespace, "pods"))).expectNames(t, "here")
	for _, r := range []request{listOf(allPods), watchOf(corePath(s.namespace, "pods")), listOf(corePath(s.namespace, "secrets"))} {
		e.do(t, r).expectRefusal(t, http.StatusForbidden, `in API group "node.kubefan.io"`)
	}
	e.do(t, listOf(corePath(s.namespace, "services"))).expectRefusal(t, http.StatusForbidden, `in API group ""`)
	e.do(t, getOf(corePath(s.namespace, "pods/here/log"))).expectRefusal(t, http.StatusForbidden, `in API group ""`)
	e.do(t, listOf(corePath(s.namespace, "nodes"))).expectStatus(t, http.StatusNotFound)
}

// watchOwnNode returns a pod's watches of its neighbour "here" and of that one's secret.
func watchOwnNode(t *testing.T, caller *rest.Config, namespace string) (*endpoint, []*stream) {
	t.Helper()
	e := connect(t, shared.viewFor(caller, "self"))
	streams := []*stream{e.watch(t, watchOf(corePath(namespace, "pods"), anyVersion)), e.watch(t, watchOf(corePath(namespace, "secrets")))}
	for _, s := range streams {
		s.expect(t, "ADDED here")
	}
	return e, streams
}

func TestPodLosesItsViewWhenItIsDeletedAndDoesNotInheritItsSuccessors(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	d := newDaemon(t, newNamespace(t))
	grant(t, everywhere, d.subject, readOwnNode...)
	first, caller := d.runOn(t, s.node, "agent")
	e, streams := watchOwnNode(t, caller, s.namespace)

	remove(t, first)
	for _, open := range streams {
		open.expectRevoked(t)
	}

	// The gateway still has a lease for this very request, and the token's review.
	_, successor := d.runOn(t, s.node, "agent")
	e.do(t, watchOf(corePath(s.namespace, "secrets"))).expectRefusal(t, http.StatusForbidden, "no longer exists")
	connect(t, shared.viewFor(successor, "self")).listed(t, listOf(corePath(s.namespace, "secrets"))).expectNames(t, "here")
}

func TestPodLosesItsViewWhenItsGrantIsRevoked(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	d := newDaemon(t, newNamespace(t))
	binding := grant(t, everywhere, d.subject, readOwnNode...)
	_, caller := d.runOn(t, s.node, "agent")
	e, streams := watchOwnNode(t, caller, s.namespace)

	remove(t, binding)

	for _, open := range streams {
		open.expectRevoked(t)
	}
	e.do(t, watchOf(corePath(s.namespace, "secrets"))).expectStatus(t, http.StatusForbidden)
}

func TestViewNamesTheGrantThatTheGatewayLacks(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: gatewayIdentity(t, allow("list,watch", "pods"), allow("list,watch", "secrets"))}})
	// The upstream would answer this caller, but not with a view.
	e := connect(t, g.viewFor(cluster.Admin(), s.node))

	for path, lacking := range map[string]string{
		"/api/v1/nodes":      "nodes",
		"/api/v1/configmaps": "configmaps",
		allSecrets:           "persistentvolumes",
		"/apis/resource.k8s.io/v1/resourceclaims": "resourceclaims.resource.k8s.io",
	} {
		for _, r := range []request{listOf(path), watchOf(path)} {
			e.do(t, r).expectRefusal(t, http.StatusServiceUnavailable, "granted list and watch on "+lacking+" cluster-wide")
		}
	}
	e.listed(t, listOf(allPods)).expectNames(t, "here")
}
