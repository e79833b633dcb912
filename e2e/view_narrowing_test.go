package e2e

import (
	"net/http"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

func TestViewDeletesNoCollectionThatItNarrows(t *testing.T) {
	t.Parallel()
	s, _ := newBusySite(t)
	direct, e := connect(t, cluster.Admin()), connect(t, shared.viewFor(cluster.Admin(), s.node))
	pods, secrets := corePath(s.namespace, "pods"), corePath(s.namespace, "secrets")

	for _, r := range []request{
		writeOf(http.MethodDelete, pods, ""),
		writeOf(http.MethodDelete, pods+"/", ""),
		writeOf(http.MethodDelete, pods, "").with("fieldSelector=metadata.name=there"),
		writeOf(http.MethodDelete, secrets, ""),
		writeOf(http.MethodDelete, "/api/v1/nodes", "").with("labelSelector=absent"),
	} {
		e.do(t, r).expectRefusal(t, http.StatusMethodNotAllowed, "would delete others too")
	}

	for _, path := range []string{pods, secrets} {
		direct.do(t, listOf(path)).body.expectNames(t, "here", "there")
	}
	e.do(t, writeOf(http.MethodDelete, corePath(s.namespace, "podtemplates"), "")).expectStatus(t, http.StatusOK)
}

func TestNodeViewPortNarrowsAReferencedResourceOnlyOnItsGrant(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{NodeViewPort: new(0)})
	const verbs = "get,list,deletecollection"
	for name, test := range map[string]struct {
		rules    []rbacv1.PolicyRule
		narrowed bool
	}{
		"an ordinary grant":        {rules: []rbacv1.PolicyRule{allow(verbs, "secrets"), allow(verbs, "pods")}},
		"the grant on other kinds": {rules: []rbacv1.PolicyRule{allow(verbs, "secrets"), allow(verbs, "pods.node.kubefan.io")}},
		"a grant on every group":   {rules: []rbacv1.PolicyRule{allow(verbs, "*.*")}},
		"the grant":                {rules: []rbacv1.PolicyRule{allow(verbs, "*.node.kubefan.io")}, narrowed: true},
		"both grants":              {rules: []rbacv1.PolicyRule{allow(verbs, "*"), allow(verbs, "*.node.kubefan.io")}, narrowed: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := newBusySite(t)
			d := newDaemon(t, s.namespace)
			grant(t, s.namespace, d.subject, test.rules...)
			_, agent := d.runOn(t, s.node, "agent")
			config := g.configFor(agent)
			config.Host = g.NodeViewURL()
			e, pods, secrets := connect(t, config), corePath(s.namespace, "pods"), corePath(s.namespace, "secrets")
			names, get, deletion := []string{"here", "there"}, http.StatusOK, http.StatusOK
			if test.narrowed {
				names, get, deletion = []string{"here"}, http.StatusNotFound, http.StatusMethodNotAllowed
			}

			e.listed(t, listOf(pods)).expectNames(t, "agent", "here")
			e.do(t, writeOf(http.MethodDelete, pods, "")).expectStatus(t, http.StatusMethodNotAllowed)
			e.do(t, listOf(secrets)).expectStatus(t, http.StatusOK).body.expectNames(t, names...)
			e.do(t, getOf(secrets+"/there")).expectStatus(t, get)
			e.do(t, writeOf(http.MethodDelete, secrets, "")).expectStatus(t, deletion)
		})
	}
}
