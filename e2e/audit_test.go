package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

func TestReadsAreAuditedAndNoLogHoldsASecret(t *testing.T) {
	t.Parallel()
	options := genericoptions.NewAuditOptions()
	options.PolicyFile, options.LogOptions.Path = filepath.Join(t.TempDir(), "policy.yaml"), filepath.Join(t.TempDir(), "audit.log")
	must(t, os.WriteFile(options.PolicyFile, []byte("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: RequestResponse\n"), 0o600))
	logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.Verbosity(10), ktesting.BufferLogs(true)))
	g, err := launchGateway(klog.NewContext(context.Background(), logger), gateway.Options{Options: host.Options{Upstream: cluster.Admin(), CertDir: t.TempDir(), Audit: options}})
	must(t, err)
	t.Cleanup(func() { must(t, g.stop()) })

	const password, wrongToken = "correct-horse-battery", "not-a-valid-token"
	namespace := newNamespace(t)
	secrets := corePath(namespace, "secrets")
	create(t, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "db"}, StringData: map[string]string{"password": password}})
	caller, subject := newServiceAccount(t, namespace)
	grant(t, namespace, subject, allow("get,list,watch,create", "secrets"))
	e := connect(t, g.configFor(caller))
	impersonator, stranger := cluster.Admin(), cluster.Anonymous()
	impersonator.Impersonate.UserName, stranger.BearerToken = subject.Name, wrongToken

	id := func(a answer) string { return a.header.Get("Audit-Id") }
	listed := id(e.do(t, listOf(secrets)).expectStatus(t, http.StatusOK))
	got := id(e.do(t, getOf(secrets+"/db", anyVersion)).expectStatus(t, http.StatusOK))
	const watched = "an-id-of-the-callers"
	connect(t, overHTTP1(g.configFor(caller))).watchOverWebSocket(t, watchOf(secrets, "timeoutSeconds=1").withHeader("Audit-Id", watched)).rest(t)
	denied := id(e.do(t, listOf(fixtureSecrets)).expectStatus(t, http.StatusForbidden))
	impersonated := id(connect(t, g.configFor(impersonator)).do(t, listOf(secrets, anyVersion)).expectStatus(t, http.StatusOK))
	unknown := id(connect(t, g.configFor(stranger)).do(t, listOf(secrets)).expectStatus(t, http.StatusUnauthorized))
	e.do(t, writeOf(http.MethodPost, secrets, `{"metadata":{"name":"new"},"stringData":{"password":"`+password+`"}}`)).expectStatus(t, http.StatusCreated)
	must(t, g.stop())

	auditLog, err := os.ReadFile(options.LogOptions.Path)
	must(t, err)
	last := map[string]auditv1.Event{}
	for line := range strings.Lines(string(auditLog)) {
		var event auditv1.Event
		must(t, json.Unmarshal([]byte(line), &event))
		last[string(event.AuditID)] = event
	}
	for id, want := range map[string][]any{
		listed:  {subject.Name, "list", "", "allow", int32(http.StatusOK)},
		got:     {subject.Name, "get", "db", "allow", int32(http.StatusOK)},
		watched: {subject.Name, "watch", "", "allow", int32(http.StatusSwitchingProtocols)},
		denied:  {subject.Name, "list", "", "forbid", int32(http.StatusForbidden)},
		unknown: {"", "list", "", "", int32(http.StatusUnauthorized)},
	} {
		event, ok := last[id]
		if !ok {
			t.Fatalf("nothing was recorded of the request that should read %v", want)
		}
		recorded := []any{event.User.Username, event.Verb, event.ObjectRef.Name, event.Annotations["authorization.k8s.io/decision"], event.ResponseStatus.Code}
		if !slices.Equal(recorded, want) || event.ObjectRef.Resource != "secrets" {
			t.Errorf("recorded %v of %s, want %v of secrets", recorded, event.ObjectRef.Resource, want)
		}
	}
	if as := last[impersonated].ImpersonatedUser; as == nil || as.Username != subject.Name {
		t.Errorf("recorded the impersonated user %v, want %s", as, subject.Name)
	}

	underlier, _ := logger.GetSink().(ktesting.Underlier)
	log := underlier.GetBuffer().String()
	// client-go logs protobuf as a hex dump, which breaks its text into columns.
	var dumped strings.Builder
	for _, column := range regexp.MustCompile(`  \|(.{1,16})\|\n`).FindAllStringSubmatch(log, -1) {
		dumped.WriteString(column[1])
	}
	for name, log := range map[string]string{"audit log": string(auditLog), "log": log, "log's hex dump": dumped.String()} {
		for _, secret := range []string{password, base64.StdEncoding.EncodeToString([]byte(password)), caller.BearerToken, wrongToken, impersonator.BearerToken} {
			if log == "" || strings.Contains(log, secret) {
				t.Errorf("the %s is empty or holds %.20q", name, secret)
			}
		}
	}
}
