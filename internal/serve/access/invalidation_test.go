package access

import (
	"net/http"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/kubefan/kubefan/internal/testkit/fake"
)

func TestChangeLooksOnlyAtTheLeasesOfItsSubjectsInItsNamespace(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.SetToken("pod", fake.PodUser("p", "n1"))
		for _, token := range []string{"alice", "pod"} {
			x.hold(get(token, "/api/v1/namespaces/default/secrets"))
			x.hold(get(token, "/api/v1/namespaces/other/pods"))
		}
		for _, test := range []struct {
			namespace string
			subject   rbacv1.Subject
			want      int
		}{
			{"", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "dev"}, 2},
			{"other", rbacv1.Subject{Kind: rbacv1.UserKind, Name: "alice"}, 1},
			{"default", rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: "agent"}, 1},
			{"", rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: "default", Name: "agent"}, 2},
			{"", rbacv1.Subject{Kind: rbacv1.UserKind, Name: "dev"}, 0},
			{"third", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "dev"}, 0},
		} {
			l := &loss{bindings: []*binding{{namespace: test.namespace, subjects: []rbacv1.Subject{test.subject}}}}
			if got := len(l.candidates(&x.c.index)); got != test.want {
				t.Errorf("%+v has %d candidates", test, got)
			}
		}
	})
}

func TestLeaseLeavesTheIndexWithTheTable(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.expectList("alice", http.StatusOK)
		x.Deny()
		x.expect(get("alice", "/api/v1/pods"), http.StatusForbidden)

		fake.Pass(reauthorizeAfter + outageGrace + time.Minute)

		if n := len(x.c.index.bySubject); n > 0 {
			t.Errorf("the index still has %d subjects", n)
		}
	})
}
