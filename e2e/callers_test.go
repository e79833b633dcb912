package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/serve/gateway"
)

// An outcome is the status of each read in expectAccess.
type outcome struct{ get, list, watch, listByName, watchByName int }

func always(status int) outcome { return outcome{status, status, status, status, status} }

var (
	allowed      = always(http.StatusOK)
	forbidden    = always(http.StatusForbidden)
	unauthorized = always(http.StatusUnauthorized)

	readSecrets = allow("get,list,watch", "secrets")
	whoAmI      = writeOf(http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}")
)

// expectAccess reads the fixture secrets, whose mirrors are warm.
func expectAccess(t *testing.T, caller *rest.Config, want outcome) {
	t.Helper()
	expectAccessFrom(t, fromMirror, caller, want)
}

// expectAccessFrom is expectAccess with another source for what a mirror could answer.
func expectAccessFrom(t *testing.T, from source, caller *rest.Config, want outcome) {
	t.Helper()
	const byName = "fieldSelector=metadata.name=a"
	path := corePath(fixtures, "secrets")
	p := shared.pair(t, caller)
	sourceFor := func(status int) source {
		if status == http.StatusOK {
			return from
		}
		return fromEither
	}
	for _, f := range []form{wholeJSON, wholeProtobuf} {
		p.same(t, getOf(path+"/a", anyVersion).in(f), sourceFor(want.get)).expectStatus(t, want.get)
		p.same(t, getOf(path+"/a").in(f), fromEither).expectStatus(t, want.get)
		p.same(t, listOf(path, anyVersion).in(f), sourceFor(want.list)).expectStatus(t, want.list)
		p.same(t, listOf(path).in(f), fromEither).expectStatus(t, want.list)
		p.same(t, listOf(path, anyVersion, byName).in(f), sourceFor(want.listByName)).expectStatus(t, want.listByName)
		for _, tc := range []struct {
			request request
			status  int
		}{
			{streamingListOf(path, anyVersion), want.watch},
			{streamingListOf(path, byName), want.watchByName},
		} {
			w := p.watch(t, tc.request.in(f), sourceFor(tc.status))
			if w.gateway.expectStatus(t, tc.status); tc.status == http.StatusOK {
				w.sameState(t)
			}
		}
	}
	// No caller here has a grant beyond the fixtures' namespace.
	for _, elsewhere := range []string{"/api/v1/secrets", corePath("kube-system", "secrets")} {
		if got := p.same(t, listOf(elsewhere, anyVersion), fromEither); got.status == http.StatusOK {
			t.Errorf("%s: got %s, want a refusal", elsewhere, got)
		}
	}
	expectSameIdentity(t, p)
}

// expectSameIdentity requires a forwarded request to arrive as the caller.
func expectSameIdentity(t *testing.T, p pair) {
	t.Helper()
	want, got := p.direct.do(t, whoAmI), p.gateway.do(t, whoAmI)
	if got.status != want.status || got.body.query("status") != want.body.query("status") {
		t.Errorf("a self review through the gateway gives %s\nkube-apiserver gives %s", got, want)
	}
}

// A callerCase makes a caller, with its grants, and says what it may read.
type callerCase struct {
	name   string
	want   outcome
	caller func(*testing.T) *rest.Config
}

func runCallerCases(t *testing.T, cases []callerCase) { runCallerCasesFrom(t, fromMirror, cases) }

func runCallerCasesFrom(t *testing.T, from source, cases []callerCase) {
	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			expectAccessFrom(t, from, tc.caller(t), tc.want)
		})
	}
}

// tokenWith makes a service account with rules in the fixtures' namespace.
func tokenWith(rules ...rbacv1.PolicyRule) func(*testing.T) *rest.Config {
	return func(t *testing.T) *rest.Config {
		caller, subject := newServiceAccount(t, "default")
		grant(t, fixtures, subject, rules...)
		return caller
	}
}

// newReader returns the name of a user or group that may read the fixture secrets.
func newReader(t *testing.T, subject func(string) rbacv1.Subject) string {
	t.Helper()
	name := uniqueName("reader")
	grant(t, fixtures, subject(name), readSecrets)
	return name
}

func TestTokenCallersGetTheClustersDecision(t *testing.T) {
	t.Parallel()
	const ok, no = http.StatusOK, http.StatusForbidden
	runCallerCases(t, []callerCase{
		{"granted", allowed, tokenWith(readSecrets)},
		{"granted another resource", forbidden, tokenWith(allow("get,list,watch", "configmaps"))},
		{"granted get", outcome{ok, no, no, no, no}, tokenWith(allow("get", "secrets"))},
		{"granted list", outcome{no, ok, no, ok, no}, tokenWith(allow("list", "secrets"))},
		{"granted watch", outcome{no, no, ok, no, ok}, tokenWith(allow("watch", "secrets"))},
		{"granted one name", outcome{ok, no, no, ok, ok}, tokenWith(allow("get,list,watch", "secrets", "a"))},
		{"granted another name", forbidden, tokenWith(allow("get,list,watch", "secrets", "b"))},
		{"unknown token", unauthorized, func(*testing.T) *rest.Config {
			caller := cluster.Anonymous()
			caller.BearerToken = "unknown"
			return caller
		}},
	})
}

func TestCertificateCallersGetTheClustersDecision(t *testing.T) {
	t.Parallel()
	runCallerCases(t, []callerCase{
		{"granted as a user", allowed, func(t *testing.T) *rest.Config {
			caller, subject := newCertificateUser(t)
			grant(t, fixtures, subject, readSecrets)
			return caller
		}},
		{"granted through a group", allowed, func(t *testing.T) *rest.Config {
			caller, _ := newCertificateUser(t, "others", newReader(t, groupNamed))
			return caller
		}},
		{"not granted", forbidden, func(t *testing.T) *rest.Config {
			caller, _ := newCertificateUser(t)
			return caller
		}},
		{"the certificate outranks a token", forbidden, func(t *testing.T) *rest.Config {
			caller, _ := newCertificateUser(t)
			caller.BearerToken = cluster.Admin().BearerToken
			return caller
		}},
		{"signed by a stranger", unauthorized, func(t *testing.T) *rest.Config {
			caller := cluster.Anonymous()
			var err error
			caller.CertData, caller.KeyData, err = cert.GenerateSelfSignedCertKey("stranger", nil, nil)
			must(t, err)
			return caller
		}},
	})
}

// claiming adds the headers by which a front proxy names its user.
func claiming(caller *rest.Config, user string, groups ...string) *rest.Config {
	caller.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return transport.NewAuthProxyRoundTripper(user, "", groups, map[string][]string{"example.com/team": {"a", "b"}}, next)
	})
	return caller
}

func TestFrontProxyCallersGetTheClustersDecision(t *testing.T) {
	t.Parallel()
	frontProxy := func(t *testing.T) *rest.Config {
		config, err := cluster.FrontProxy()
		must(t, err)
		return config
	}
	runCallerCases(t, []callerCase{
		{"granted as a user", allowed, func(t *testing.T) *rest.Config {
			return claiming(frontProxy(t), newReader(t, userNamed))
		}},
		{"granted through a group", allowed, func(t *testing.T) *rest.Config {
			return claiming(frontProxy(t), "ann", newReader(t, groupNamed))
		}},
		{"not granted", forbidden, func(t *testing.T) *rest.Config { return claiming(frontProxy(t), "ann") }},
		{"no user named", unauthorized, frontProxy},
		{"headers without the proxy's certificate", forbidden, func(t *testing.T) *rest.Config {
			caller, _ := newCertificateUser(t)
			return claiming(caller, newReader(t, userNamed))
		}},
	})
}

func TestAnonymousCallersAreForwarded(t *testing.T) {
	t.Parallel()
	expectAccess(t, cluster.Anonymous(), forbidden)

	c := newConfigMaps(t, asAdmin(t))
	p := shared.pair(t, cluster.Anonymous())
	p.same(t, listOf(c.path, anyVersion), fromUpstream).expectStatus(t, http.StatusForbidden)
	grant(t, c.namespace, groupNamed("system:unauthenticated"), allow("list", "configmaps"))
	p.same(t, listOf(c.path, anyVersion), fromUpstream).expectStatus(t, http.StatusOK)
	p.same(t, getOf("/version"), fromUpstream).expectStatus(t, http.StatusOK)
}

// kube-apiserver shuts down an HTTP/2 connection that has carried an anonymous
// request, and a gateway's connections carry many callers' requests.
func TestAnonymousCallersDoNotDisturbOthersWrites(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{})
	anonymous, writer := connect(t, g.configFor(cluster.Anonymous())), connect(t, g.configFor(cluster.Admin()))
	var callers errgroup.Group
	callers.SetLimit(8)
	for range 30 {
		for e, want := range map[*endpoint]int{anonymous: http.StatusForbidden, writer: http.StatusCreated} {
			callers.Go(func() error {
				got, err := e.send(t.Context(), whoAmI)
				if err == nil && got.status != want {
					return fmt.Errorf("got %s, want status %d", got, want)
				}
				return err
			})
		}
	}
	must(t, callers.Wait())
}

func TestReadsFollowAGrantAndItsRemoval(t *testing.T) {
	t.Parallel()
	caller, subject := newServiceAccount(t, "default")
	p := shared.pair(t, caller)
	p.same(t, listOf(fixturePods, anyVersion), fromEither).expectStatus(t, http.StatusForbidden)

	binding := grant(t, fixtures, subject, allow("list", "pods"))
	p.same(t, listOf(fixturePods, anyVersion), fromMirror).expectStatus(t, http.StatusOK)

	remove(t, binding)
	p.eventuallySame(t, listOf(fixturePods, anyVersion), fromEither, http.StatusForbidden)
}

func TestNodeIsAuthorizedByItsSelector(t *testing.T) {
	t.Parallel()
	node, err := cluster.CertificateUser("system:node:node-a", "system:nodes")
	must(t, err)
	p := shared.pair(t, node)
	const own = "fieldSelector=spec.nodeName=node-a"

	p.same(t, listOf("/api/v1/pods", anyVersion, own), fromMirror).body.expectNames(t, "a", "a")
	p.watch(t, streamingListOf("/api/v1/pods", anyVersion, own), fromMirror).sameState(t)
	p.same(t, getOf(fixturePods+"/a", anyVersion), fromMirror).expectStatus(t, http.StatusOK)

	for _, r := range []request{
		listOf("/api/v1/pods"),
		listOf("/api/v1/pods", "fieldSelector=spec.nodeName=node-b"),
		listOf("/api/v1/pods", "fieldSelector=spec.nodeName!=node-a"),
		// The authorizer sees neither through an alias nor a legacy path's selector.
		listOf("/api/v1/pods", "fieldSelector=spec.host=node-a"),
		getOf("/api/v1/watch/pods", own, "timeoutSeconds=1"),
		getOf(fixturePods + "/b"),
	} {
		p.same(t, r.with(anyVersion), fromEither).expectStatus(t, http.StatusForbidden)
	}
}

func TestClusterScopedResourceIsNotFoundInANamespace(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	caller, subject := newServiceAccount(t, namespace)
	grant(t, namespace, subject, rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}})
	p := shared.pair(t, caller)

	for _, tc := range []struct{ root, resource, name string }{
		{"/api/v1", "nodes", "node-a"},
		{"/api/v1", "namespaces", fixtures},
		{"/apis/fixtures.example.com/v1", "planets", "mars"},
	} {
		asAdmin(t).same(t, listOf(tc.root+"/"+tc.resource, anyVersion, "fieldSelector=metadata.name="+tc.name), fromMirror)
		// A review of these requests says yes.
		inNamespace := "/namespaces/" + namespace + "/" + tc.resource
		for _, r := range []request{
			listOf(tc.root + inNamespace),
			getOf(tc.root + inNamespace + "/" + tc.name),
			watchOf(tc.root+inNamespace, "timeoutSeconds=1"),
			getOf(tc.root+"/watch"+inNamespace, "timeoutSeconds=1"),
		} {
			p.same(t, r.with(anyVersion), fromEither).expectStatus(t, http.StatusNotFound)
		}
	}

	// The namespace itself is in reach, and no other.
	own := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
	asAdmin(t).settle(t, "/api/v1/namespaces", touch(t, own))
	p.same(t, getOf("/api/v1/namespaces/"+namespace, anyVersion), fromMirror).expectStatus(t, http.StatusOK)
	p.same(t, getOf("/api/v1/namespaces/"+fixtures, anyVersion), fromEither).expectStatus(t, http.StatusForbidden)
	p.same(t, listOf("/api/v1/namespaces", anyVersion), fromEither).expectStatus(t, http.StatusForbidden)
}
