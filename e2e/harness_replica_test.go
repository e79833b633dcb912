package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// startAPIServer runs a further kube-apiserver on the cluster's etcd until the test ends.
func startAPIServer(t testing.TB, args ...string) *sandbox.Replica {
	t.Helper()
	started, err := cluster.StartReplica(t.Context(), args...)
	must(t, err)
	t.Cleanup(func() { must(t, started.Stop()) })
	return started
}

const webhookBeforeRBAC = `
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
- type: Webhook
  name: test
  webhook:
    authorizedTTL: 1ms
    unauthorizedTTL: 1ms
    timeout: 10s
    subjectAccessReviewVersion: v1
    matchConditionSubjectAccessReviewVersion: v1
    failurePolicy: Deny
    connectionInfo: {type: KubeConfigFile, kubeConfigFile: %q}
- {type: Node, name: node}
- {type: RBAC, name: rbac}
`

// A replica is a second kube-apiserver on the cluster's etcd. It has webhooks for tokens and
// for authorization, which comes before RBAC, and no constrained impersonation.
type replica struct {
	*sandbox.Replica
	etcd *proxy.Link

	tokens sync.Map // from a token to its authenticationv1.UserInfo
	denied sync.Map // has the names of users
	// verdicts says, by verdictKey, whether a user is allowed or denied everything in a namespace.
	verdicts sync.Map
	// The webhooks fail for the tokens and the users that are in down.
	down sync.Map
}

type verdictKey struct{ user, namespace string }

// gatesOff turns constrained impersonation off. An older release lacks it, and refuses to start if it is named.
func gatesOff(t *testing.T) string {
	t.Helper()
	if revision(t, connect(t, cluster.Admin()).do(t, getOf("/version")).body.query("minor")) < 35 {
		return ""
	}
	return "ConstrainedImpersonation=false"
}

func startReplica(t *testing.T) *replica {
	t.Helper()
	r := &replica{}
	webhooks := http.NewServeMux()
	webhooks.HandleFunc("/tokens", func(w http.ResponseWriter, req *http.Request) {
		var review authenticationv1.TokenReview
		_ = json.NewDecoder(req.Body).Decode(&review)
		if _, down := r.down.Load(review.Spec.Token); down {
			panic(http.ErrAbortHandler)
		}
		if user, known := r.tokens.Load(review.Spec.Token); known {
			review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: user.(authenticationv1.UserInfo)}
		}
		answerJSON(w, review)
	})
	webhooks.HandleFunc("/access", func(w http.ResponseWriter, req *http.Request) {
		var review authorizationv1.SubjectAccessReview
		_ = json.NewDecoder(req.Body).Decode(&review)
		if _, down := r.down.Load(review.Spec.User); down {
			w.WriteHeader(http.StatusNotImplemented) // which kube-apiserver does not retry
			return
		}
		_, review.Status.Denied = r.denied.Load(review.Spec.User)
		if asked := review.Spec.ResourceAttributes; asked != nil {
			if allowed, decided := r.verdicts.Load(verdictKey{review.Spec.User, asked.Namespace}); decided {
				review.Status.Allowed, review.Status.Denied = allowed == true, allowed == false
			}
		}
		answerJSON(w, review)
	})
	server := startTLSServer(t, webhooks)
	kubeconfig := func(path string) string {
		config, file := proxy.ConfigFor(server, cluster.Anonymous()), filepath.Join(t.TempDir(), "kubeconfig")
		config.Host += path
		must(t, sandbox.WriteKubeconfig(file, config))
		return file
	}

	etcd, link := proxy.StartLink(t, &rest.Config{Host: cluster.EtcdURL()})
	authorizers := filepath.Join(t.TempDir(), "authorizers.yaml")
	must(t, os.WriteFile(authorizers, fmt.Appendf(nil, webhookBeforeRBAC, kubeconfig("/access")), 0o600))
	r.etcd, r.Replica = link, startAPIServer(t,
		"--etcd-servers="+etcd.Host,
		"--feature-gates="+gatesOff(t),
		"--authentication-token-webhook-config-file="+kubeconfig("/tokens"),
		"--authentication-token-webhook-version=v1",
		"--authentication-token-webhook-cache-ttl=1ms",
		"--authorization-config="+authorizers,
	)
	return r
}
