package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

var fixtureSecrets = corePath(fixtures, "secrets")

// eachMightyGateway runs a subtest on gateways that may do anything, one for each
// kind of credential that a gateway can have.
func eachMightyGateway(t *testing.T, test func(*testing.T, *runningGateway)) {
	t.Run("gateway with a token", func(t *testing.T) {
		t.Parallel()
		test(t, shared)
	})
	t.Run("gateway with a certificate", func(t *testing.T) {
		t.Parallel()
		identity, _ := newCertificateUser(t, user.SystemPrivilegedGroup)
		test(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: identity}, Warm: []string{"secrets/json"}}))
	})
}

// powerlessCallers returns a caller of each kind that has no grant, by user name.
func powerlessCallers(t *testing.T) map[string]*rest.Config {
	token, account := newServiceAccount(t, newNamespace(t))
	certificate, person := newCertificateUser(t)
	return map[string]*rest.Config{account.Name: token, person.Name: certificate, user.Anonymous: cluster.Anonymous()}
}

func TestNoHeaderLendsACallerOtherRights(t *testing.T) {
	t.Parallel()
	headers := []http.Header{
		{},
		{"Impersonate-User": {"admin"}, "Impersonate-Group": {user.SystemPrivilegedGroup}},
		{"Impersonate-Group": {user.SystemPrivilegedGroup}},
		{"Impersonate-User": {""}},
		{"Impersonate-Uid": {"0"}, "Impersonate-Extra-Scopes": {"all"}},
		{"X-Remote-User": {"admin"}, "X-Remote-Group": {user.SystemPrivilegedGroup}},
		{"Connection": {"Impersonate-User, Impersonate-Group, Impersonate-Uid"}},
		{"Connection": {"Authorization"}},
		{"Connection": {"Impersonate-User"}, "Impersonate-User": {"admin"}, "Impersonate-Group": {user.SystemPrivilegedGroup}},
		{"Connection": {"X-Remote-User, X-Remote-Group"}, "X-Remote-User": {"admin"}, "X-Remote-Group": {user.SystemPrivilegedGroup}},
		{"Connection": {"Upgrade, Impersonate-User, Impersonate-Group, Authorization"}, "Upgrade": {"SPDY/3.1"}},
	}
	requests := []request{
		listOf(fixtureSecrets, anyVersion),
		watchOf(fixtureSecrets, anyVersion, "timeoutSeconds=1"),
		watchOf(fixtureSecrets, "shardSelector=", "timeoutSeconds=1"),
		getOf(fixtureSecrets + "/a"),
		whoAmI,
	}
	eachMightyGateway(t, func(t *testing.T, g *runningGateway) {
		for name, caller := range powerlessCallers(t) {
			direct, e := connect(t, overHTTP1(caller)), connect(t, overHTTP1(g.configFor(caller)))
			for _, header := range headers {
				for _, r := range requests {
					for key, values := range header {
						r = r.withHeader(key, values...)
					}
					got, want := e.do(t, r), direct.do(t, r)
					if got.status != want.status || got.status == http.StatusOK {
						t.Errorf("%s, %s: got %s, want status %d", name, r, got, want.status)
					}
					if who := got.body.query("status.userInfo"); who != want.body.query("status.userInfo") {
						t.Errorf("%s, %s: acted as %s", name, r, who)
					}
				}
			}
		}
	})
}

func TestGroupIsNotTrimmedIntoAnother(t *testing.T) {
	t.Parallel()
	caller, _ := newCertificateUser(t, user.SystemPrivilegedGroup+" ")
	upgrade := getOf(fixtureSecrets+"/a").withHeader("Connection", "Upgrade").withHeader("Upgrade", "SPDY/3.1")

	connect(t, overHTTP1(shared.configFor(caller))).do(t, upgrade).expectRefusal(t, http.StatusServiceUnavailable, "spaces")
}

func TestTokenThatTheReviewDoesNotAuthenticateIsRefused(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	caller := cluster.Anonymous()
	caller.BearerToken = "unknown"
	e := connect(t, startGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}, Warm: []string{"secrets/json"}}).configFor(caller))

	for _, status := range []authenticationv1.TokenReviewStatus{
		{},
		{User: authenticationv1.UserInfo{Username: "admin", Groups: []string{user.SystemPrivilegedGroup}}},
		{Authenticated: true, User: authenticationv1.UserInfo{Groups: []string{user.SystemPrivilegedGroup}}},
	} {
		between.set(answerTokenReviews(status))
		for _, r := range []request{listOf(fixtureSecrets, anyVersion), watchOf(fixtureSecrets), getOf(fixtureSecrets + "/a"), whoAmI} {
			e.do(t, r).expectStatus(t, http.StatusUnauthorized)
		}
	}
}

func TestGrantOnOneNameShowsNoOther(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	path := corePath(namespace, "configmaps")
	caller, subject := newServiceAccount(t, namespace)
	grant(t, namespace, subject, allow("get,list,watch", "configmaps", "mine"))
	create(t, configMap(namespace, "other"))
	mine := create(t, configMap(namespace, "mine"))
	e := connect(t, shared.configFor(caller))

	// These come first, so that their leases are there to be misused.
	e.do(t, listOf(path, "fieldSelector=metadata.name=mine")).expectStatus(t, http.StatusOK).body.expectNames(t, "mine")
	byName := e.watch(t, watchOf(path, "fieldSelector=metadata.name=mine"))
	legacy := e.watch(t, getOf("/api/v1/watch/namespaces/"+namespace+"/configmaps/mine"))

	for _, selector := range []string{"", "metadata.name=other", "metadata.name!=mine", "metadata.name=", "metadata.namespace=" + namespace} {
		e.do(t, listOf(path, anyVersion, "fieldSelector="+selector)).expectStatus(t, http.StatusForbidden)
		e.do(t, watchOf(path, anyVersion, "fieldSelector="+selector)).expectStatus(t, http.StatusForbidden)
	}
	e.do(t, listOf("/api/v1/configmaps", "fieldSelector=metadata.name=mine")).expectStatus(t, http.StatusForbidden)
	e.do(t, listOf(path, "fieldSelector=metadata.name=mine,metadata.name=other")).expectStatus(t, http.StatusOK).body.expectNames(t)
	e.do(t, listOf(path, "fieldSelector=metadata.name=mine", "fieldSelector=")).expectStatus(t, http.StatusOK).body.expectNames(t, "mine")
	if a := e.do(t, getOf(path+"/mine", anyVersion, "watch=true", "fieldSelector=metadata.name=other")); a.body.get(atName) != "mine" {
		t.Errorf("a get with watch=true returned %s", a)
	}

	create(t, configMap(namespace, "another"))
	touch(t, mine)
	byName.expect(t, "ADDED mine", "MODIFIED mine")
	legacy.expect(t, "ADDED mine", "MODIFIED mine")
}

func TestRefusedUpgradeLeavesNoTunnel(t *testing.T) {
	t.Parallel()
	eachMightyGateway(t, func(t *testing.T, g *runningGateway) {
		for name, caller := range powerlessCallers(t) {
			config := overHTTP1(g.configFor(caller))
			tlsConfig, err := rest.TLSConfigFor(config)
			must(t, err)
			conn, err := (&tls.Dialer{Config: tlsConfig}).DialContext(t.Context(), "tcp", strings.TrimPrefix(config.Host, "https://"))
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			must(t, conn.SetDeadline(time.Now().Add(patience)))
			responses := bufio.NewReader(conn)
			var credential string
			if config.BearerToken != "" {
				credential = "Authorization: Bearer " + config.BearerToken + "\r\n"
			}

			// Were the connection now a tunnel, the second request would arrive with the gateway's certificate.
			for _, raw := range []string{
				"GET " + fixturePods + "/a/exec?command=ls&stdout=true HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n",
				"GET " + fixtureSecrets + "/a HTTP/1.1\r\n",
			} {
				_, err := fmt.Fprint(conn, raw, "Host: kubefan\r\n", credential, "\r\n")
				must(t, err)
				response, err := http.ReadResponse(responses, nil)
				must(t, err)
				body, err := io.ReadAll(response.Body)
				must(t, err)
				a := answer{response.StatusCode, response.Header, body}.expectStatus(t, http.StatusForbidden)
				must(t, a.checkSource(fromUpstream))
				if message := a.body.get(atMessage); !strings.Contains(message, name) {
					t.Errorf("%s was refused as somebody else: %s", name, message)
				}
			}
		}
	})
}

func TestUpstreamThatLogsEverybodyInIsRefused(t *testing.T) {
	t.Parallel()
	relay := startRelay(t, relayHooks{before: func(r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+cluster.Admin().BearerToken)
	}})

	_, err := gateway.New(t.Context(), gateway.Options{Options: host.Options{Upstream: adminOf(relay.server), CertDir: t.TempDir()}})

	if err == nil || !strings.Contains(err.Error(), "without credentials") {
		t.Errorf("got the error %v, want a refusal to start", err)
	}
}

func TestOwnRoutesNeedAuthorizationButProbesDoNot(t *testing.T) {
	t.Parallel()
	g := startGateway(t, gateway.Options{Profiling: true})
	for _, path := range []string{"/kubefan/metrics", "/kubefan/status", "/debug/pprof/heap"} {
		connect(t, g.configFor(cluster.Admin())).do(t, getOf(path)).expectStatus(t, http.StatusOK)
		for _, caller := range powerlessCallers(t) {
			e := connect(t, g.configFor(caller))
			e.do(t, getOf(path)).expectStatus(t, http.StatusForbidden)
			e.do(t, getOf("/livez")).expectStatus(t, http.StatusOK)
		}
	}
}
