package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestBulkRoutesNeedOnlyAnAuthenticatedCaller(t *testing.T) {
	t.Parallel()
	account, _ := newServiceAccount(t, newNamespace(t))
	certificate, _ := newCertificateUser(t)
	for _, caller := range []*rest.Config{account, certificate} {
		connect(t, shared.configFor(caller)).do(t, bulkGetWith()).results(t, 0)
		shared.socket(t, caller, frames.JSON)
	}

	stranger := cluster.Anonymous()
	stranger.BearerToken = "not-a-valid-token"
	for _, caller := range []*rest.Config{stranger, cluster.Anonymous()} {
		connect(t, shared.configFor(caller)).do(t, bulkGetWith()).expectStatus(t, http.StatusUnauthorized)
		dialBulk(t, shared.configFor(caller), nil, v1alpha1.JSONProtocol).expectStatus(t, http.StatusUnauthorized)
	}
}

func TestBulkWatchNeedsASubprotocol(t *testing.T) {
	t.Parallel()
	caller := shared.configFor(cluster.Admin())
	dialBulk(t, caller, nil).expectRefusal(t, http.StatusBadRequest, v1alpha1.JSONProtocol)
	dialBulk(t, caller, nil, "v2.bulk.k8s.io").expectRefusal(t, http.StatusBadRequest, v1alpha1.ProtobufProtocol)
	connect(t, caller).do(t, watchOf(v1alpha1.Path)).expectRefusal(t, http.StatusBadRequest, "WebSocket")

	if s := dialBulk(t, caller, nil, "v2.bulk.k8s.io", v1alpha1.ProtobufProtocol, v1alpha1.JSONProtocol); s.protocol != frames.Protobuf {
		t.Errorf("got %s, want the first subprotocol that the server knows", s.header.Values("Sec-WebSocket-Protocol"))
	}
}

func TestTokenInASubprotocolIsNeverEchoed(t *testing.T) {
	t.Parallel()
	r := newTenant(t)
	browser, token := shared.configFor(cluster.Anonymous()), tokenSubprotocol(r.config.BearerToken)
	dial := func(status int, offered ...string) *bulkSocket {
		s := dialBulk(t, browser, nil, offered...)
		if got := fmt.Sprint(s.expectStatus(t, status).header, s.body); strings.Contains(got, "base64url.bearer") {
			t.Errorf("the answer holds the token: %s", got)
		}
		return s
	}

	for _, offered := range [][]string{{token, v1alpha1.JSONProtocol}, {v1alpha1.ProtobufProtocol, token}} {
		s := dial(http.StatusSwitchingProtocols, offered...)
		s.open(t, watchOf(r.path)).expect(t, "ADDED a")
		s.open(t, watchOf(r.path).withHeader("Accept", asTable)).expect(t, "ADDED") // forwarded with the token
		s.expectRefused(t, s.ask(t, watchOf(fixtureSecrets)), http.StatusForbidden, r.subject.Name)
	}
	dial(http.StatusUnauthorized, token)
	dial(http.StatusBadRequest, token, "unknown")
	dial(http.StatusUnauthorized, tokenSubprotocol("not-a-valid-token"), v1alpha1.JSONProtocol)
}

func TestEachChannelIsAuthorizedAndRevokedByItself(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		r, other := newTenant(t), newTenant(t)
		grant(t, other.namespace, r.subject, allow("watch", "configmaps", "a"))
		s, direct := shared.socket(t, r.config, protocol), connect(t, r.config)
		refusedAlike := func(plain request) {
			t.Helper()
			s.expectRefused(t, s.ask(t, plain), http.StatusForbidden, direct.do(t, plain).expectStatus(t, http.StatusForbidden).body.get(atMessage))
		}
		mirrored, forwarded := s.open(t, watchOf(r.path)), s.open(t, watchOf(r.path).withHeader("Accept", asTable))
		byName := s.open(t, getOf(legacy(other.path)+"/a"))
		mirrored.expect(t, "ADDED a")
		forwarded.expect(t, "ADDED")
		byName.expect(t, "ADDED a")
		refusedAlike(watchOf(other.path))
		refusedAlike(getOf(legacy(other.path) + "/b"))

		remove(t, r.binding)

		mirrored.expectEnded(t, http.StatusForbidden, metav1.StatusReasonForbidden)
		forwarded.expectEnded(t, http.StatusForbidden, metav1.StatusReasonForbidden)
		refusedAlike(watchOf(r.path))
		touch(t, configMap(r.namespace, "a"))
		touch(t, configMap(other.namespace, "a"))
		byName.expect(t, "MODIFIED a")
	})
}

func TestSocketClosesWith4401WhenItsCredentialExpires(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}, Warm: []string{"configmaps", "configmaps/json"}})
	// The cluster issues no token for less than ten minutes.
	between.set(answerTokenReviews(authenticationv1.TokenReviewStatus{Authenticated: true, User: authenticationv1.UserInfo{Username: r.subject.Name}}))
	expiry := time.Now().Add(6 * time.Second).Truncate(time.Second)
	encode := base64.RawURLEncoding.EncodeToString
	r.config.BearerToken = encode([]byte(`{"alg":"RS256"}`)) + "." + encode(fmt.Appendf(nil, `{"exp":%d}`, expiry.Unix())) + ".c2ln"
	idle := g.socket(t, r.config, frames.JSON)
	channels := map[*bulkSocket]bulkChannel{}
	for _, protocol := range []frames.Protocol{frames.JSON, frames.Protobuf} {
		s := g.socket(t, r.config, protocol)
		channels[s] = s.open(t, streamingListOf(r.path, anyVersion))
	}

	idle.expectClosed(t, v1alpha1.CloseCredentialExpired)

	if early := time.Until(expiry); early > 0 {
		t.Errorf("the socket closed %v before the token expired", early)
	}
	for s, c := range channels {
		s.expectClosed(t, v1alpha1.CloseCredentialExpired)
		c.expect(t, "ADDED a", endOfState)
		c.expectBookmark(t)
		c.expectEnded(t, http.StatusRequestTimeout, v1alpha1.ReasonChannelEnded)
	}
}

func TestUnreviewedBulkGetIsLeftToTheUpstreamAndInvalidTokenEndsAChannelWith401(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	r := newTenant(t)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream, ReauthorizeAfter: shortLease}})
	s := g.socket(t, r.config, frames.JSON)
	c := s.open(t, watchOf(r.path))
	c.expect(t, "ADDED a")

	between.set(func(w http.ResponseWriter, r *http.Request) bool { return isAccessReview(r) && failReviews(w, r) })
	results := connect(t, g.configFor(r.config)).do(t, bulkGetOf(t, listOf(r.path), listOf(fixtureSecrets))).expectStatus(t, http.StatusOK).body
	if name, code := gjson.GetBytes(results, "results.0.object.items.0.metadata.name").Str, gjson.GetBytes(results, "results.1.status.code").Int(); name != "a" || code != http.StatusForbidden {
		t.Errorf("the bulk get gave %s, want the list and a 403", results)
	}
	s.expectRefused(t, s.ask(t, watchOf(fixtureSecrets)), http.StatusForbidden, "") // by the upstream

	between.set(answerTokenReviews(authenticationv1.TokenReviewStatus{Error: "the service account has been deleted"}))
	time.Sleep(shortLease)
	create(t, configMap(r.namespace, "withheld"))

	c.expectEnded(t, http.StatusUnauthorized, metav1.StatusReasonUnauthorized)
}

func TestOtherOriginsAreAdmittedOnlyIfListedAndOnlyByToken(t *testing.T) {
	t.Parallel()
	const listed = "https://dashboard.example.com"
	g := startBulkGateway(t, gateway.Options{CORSAllowedOrigins: []string{listed}})
	certificate, _ := newCertificateUser(t)
	token := cluster.Admin()

	for _, c := range []struct {
		origin string
		caller *rest.Config
		status int
	}{
		{g.URL(), token, http.StatusOK},
		{g.URL(), certificate, http.StatusOK},
		{listed, token, http.StatusOK},
		{listed, certificate, http.StatusUnauthorized},
		{listed + ".example.org", token, http.StatusForbidden},
		{"http://dashboard.example.com", token, http.StatusForbidden},
		{strings.Replace(g.URL(), "https:", "http:", 1), certificate, http.StatusForbidden},
		{"null", certificate, http.StatusForbidden},
	} {
		r := bulkGetWith().withHeader("Origin", c.origin)
		got := connect(t, g.configFor(c.caller)).do(t, r)
		if allowed := got.header.Get("Access-Control-Allow-Origin"); got.status != c.status || (allowed == c.origin) != (c.origin == listed) {
			t.Errorf("a bulk get from %s got %s, which allows the origin %q; want %d", c.origin, got, allowed, c.status)
		}
		if c.status == http.StatusOK {
			c.status = http.StatusSwitchingProtocols
		}
		if s := dialBulk(t, g.configFor(c.caller), r.header, v1alpha1.JSONProtocol); s.status != c.status {
			t.Errorf("a socket from %s got %s, want %d", c.origin, s.answer, c.status)
		}
	}

	preflight := writeOf(http.MethodOptions, v1alpha1.Path, "").withHeader("Origin", listed)
	header := connect(t, g.configFor(cluster.Anonymous())).do(t, preflight).expectStatus(t, http.StatusNoContent).header
	if !strings.Contains(header.Get("Access-Control-Allow-Headers"), "Authorization") || header.Get("Access-Control-Allow-Credentials") != "" {
		t.Errorf("the preflight got %v, want a token allowed and no other credential", header)
	}
	connect(t, shared.configFor(token)).do(t, bulkGetWith().withHeader("Origin", listed)).expectRefusal(t, http.StatusForbidden, "--cors-allowed-origins")
}

func TestEachOperationIsAuditedAsItsPlainRequest(t *testing.T) {
	t.Parallel()
	options := genericoptions.NewAuditOptions()
	options.PolicyFile, options.LogOptions.Path = filepath.Join(t.TempDir(), "policy.yaml"), filepath.Join(t.TempDir(), "audit.log")
	must(t, os.WriteFile(options.PolicyFile, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: Metadata\n"), 0o600))
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Audit: options}})
	r := newTenant(t)
	grant(t, r.namespace, r.subject, allow("get", "configmaps"))
	e, secrets := connect(t, g.configFor(r.config)), corePath(r.namespace, "secrets")

	e.do(t, bulkGetOf(t, listOf(r.path, anyVersion), getOf(r.path+"/a"), getOf(r.path+"/absent", anyVersion))).results(t, 3)
	e.do(t, bulkGetOf(t, listOf(r.path), getOf(secrets+"/db"))).expectStatus(t, http.StatusForbidden)
	s := dialBulk(t, g.configFor(cluster.Anonymous()), nil, v1alpha1.JSONProtocol, tokenSubprotocol(r.config.BearerToken))
	s.open(t, getOf(legacy(r.path)+"/a")).expect(t, "ADDED a")
	s.expectRefused(t, s.ask(t, watchOf(secrets)), http.StatusForbidden, "secrets")
	must(t, s.conn.CloseNow())
	must(t, g.stop())

	log, err := os.ReadFile(options.LogOptions.Path)
	must(t, err)
	last := map[string]string{}
	for line := range strings.Lines(string(log)) {
		var event auditv1.Event
		must(t, json.Unmarshal([]byte(line), &event))
		if ref := event.ObjectRef; event.User.Username == r.subject.Name && event.ResponseStatus != nil {
			last[string(event.AuditID)] = fmt.Sprintf("%s %s %d", event.Verb, path.Join(ref.Resource, ref.Name), event.ResponseStatus.Code)
		}
	}
	want := []string{
		"create bulkgetoperations 200", "create bulkgetoperations 403",
		"get configmaps/a 200", "get configmaps/absent 404", "get secrets/db 403", "list configmaps 200",
		"watch bulkgetoperations 101", "watch configmaps/a 200", "watch secrets 403",
	}
	if diff := cmp.Diff(want, slices.Sorted(maps.Values(last))); diff != "" {
		t.Errorf("the audit log differs (-want +got):\n%s", diff)
	}
	if strings.Contains(string(log), r.config.BearerToken) || strings.Contains(string(log), "base64url.bearer") {
		t.Error("the audit log holds the token")
	}
}
