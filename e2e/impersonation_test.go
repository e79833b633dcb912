package e2e

import (
	"net/http"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"
)

// impersonator makes a service account that has the rules and asks to act as another.
func impersonator(t *testing.T, as rest.ImpersonationConfig, rules ...rbacv1.PolicyRule) *rest.Config {
	t.Helper()
	caller, subject := newServiceAccount(t, "default")
	grant(t, everywhere, subject, rules...)
	caller.Impersonate = as
	return caller
}

func TestImpersonatingCallersGetTheClustersDecision(t *testing.T) {
	t.Parallel()
	anyUser := allow("impersonate", "users")
	runCallerCases(t, []callerCase{
		{"as a granted user", allowed, func(t *testing.T) *rest.Config {
			return impersonator(t, rest.ImpersonationConfig{UserName: newReader(t, userNamed)}, anyUser)
		}},
		{"as a granted group, with a UID and extras", allowed, func(t *testing.T) *rest.Config {
			as := rest.ImpersonationConfig{
				UserName: "ann", UID: "1", Groups: []string{newReader(t, groupNamed)},
				Extra: map[string][]string{"example.com/team": {"a"}},
			}
			return impersonator(t, as, anyUser, allow("impersonate", "groups"), allow("impersonate", "*.authentication.k8s.io"))
		}},
		{"by a certificate", allowed, func(t *testing.T) *rest.Config {
			caller, subject := newCertificateUser(t)
			grant(t, everywhere, subject, anyUser)
			caller.Impersonate.UserName = newReader(t, userNamed)
			return caller
		}},
		{"the administrator as a user with no grant", forbidden, func(*testing.T) *rest.Config {
			caller := cluster.Admin()
			caller.Impersonate.UserName = "ann"
			return caller
		}},
		{"the administrator as anonymous", forbidden, func(*testing.T) *rest.Config {
			caller := cluster.Admin()
			caller.Impersonate.UserName = "system:anonymous"
			return caller
		}},
		{"as a user that it may not be", forbidden, func(t *testing.T) *rest.Config {
			as := rest.ImpersonationConfig{UserName: newReader(t, userNamed)}
			return impersonator(t, as, allow("impersonate", "users", "ann"), readSecrets)
		}},
		{"as a group that it may not be", forbidden, func(t *testing.T) *rest.Config {
			return impersonator(t, rest.ImpersonationConfig{UserName: "ann", Groups: []string{"system:masters"}}, anyUser)
		}},
		{"by a certificate that may not", forbidden, func(t *testing.T) *rest.Config {
			caller, _ := newCertificateUser(t)
			caller.Impersonate.UserName = newReader(t, userNamed)
			return caller
		}},
	})
}

func TestConstrainedImpersonationGetsTheClustersDecision(t *testing.T) {
	t.Parallel()
	const ok, no = http.StatusOK, http.StatusForbidden
	asUser := allow("impersonate:user-info", "users.authentication.k8s.io")
	runCallerCasesFrom(t, fromUpstream, []callerCase{
		{"for list only", outcome{no, ok, no, ok, no}, func(t *testing.T) *rest.Config {
			as := rest.ImpersonationConfig{UserName: newReader(t, userNamed)}
			return impersonator(t, as, asUser, allow("impersonate-on:user-info:list", "secrets"))
		}},
		{"for another resource", forbidden, func(t *testing.T) *rest.Config {
			as := rest.ImpersonationConfig{UserName: newReader(t, userNamed)}
			return impersonator(t, as, asUser, allow("impersonate-on:user-info:list", "pods"))
		}},
		{"without the grant on the identity", forbidden, func(t *testing.T) *rest.Config {
			as := rest.ImpersonationConfig{UserName: newReader(t, userNamed)}
			return impersonator(t, as, allow("impersonate-on:user-info:list", "secrets"))
		}},
		{"as a service account, for get and watch", outcome{ok, no, ok, no, ok}, func(t *testing.T) *rest.Config {
			_, account := newServiceAccount(t, "default")
			grant(t, fixtures, account, readSecrets)
			return impersonator(t, rest.ImpersonationConfig{UserName: account.Name},
				allow("impersonate:serviceaccount", "serviceaccounts.authentication.k8s.io"),
				allow("impersonate-on:serviceaccount:get,impersonate-on:serviceaccount:watch", "secrets"))
		}},
	})
}

func TestImpersonatedNodeGetsTheNodesGroup(t *testing.T) {
	t.Parallel()
	p := shared.pair(t, impersonator(t, rest.ImpersonationConfig{UserName: "system:node:node-b"},
		allow("impersonate:arbitrary-node", "nodes.authentication.k8s.io"),
		allow("impersonate-on:arbitrary-node:list", "pods")))
	own := listOf("/api/v1/pods", "fieldSelector=spec.nodeName=node-b")

	p.same(t, own.with(anyVersion), fromUpstream).body.expectNames(t, "b")
	p.same(t, own, fromEither).body.expectNames(t, "b")
	p.same(t, listOf("/api/v1/pods", anyVersion), fromEither).expectStatus(t, http.StatusForbidden)
}

func TestImpersonatingAGroupNeedsAUser(t *testing.T) {
	t.Parallel()
	r := listOf(fixturePods, anyVersion).withHeader("Impersonate-Group", "readers")
	if got := asAdmin(t).same(t, r, fromEither); got.status == http.StatusOK {
		t.Errorf("got %s, want a refusal", got)
	}
}
