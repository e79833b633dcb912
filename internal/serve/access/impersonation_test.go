package access

import (
	"net/http"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestConstrainedGrantsCountOnlyWhileTheClusterHasTheFeature(t *testing.T) {
	withController(t, func(t *testing.T, x *fixture) {
		x.AllowIf(func(a *authorizationv1.ResourceAttributes) bool { return a.Verb != "impersonate" })
		asBob := func() *http.Request {
			r := get("alice", allSecrets)
			r.Header.Set("Impersonate-User", "bob")
			return r
		}
		turnOff := x.Refuse(proxy.PathHas("/version"), apierrors.NewBadRequest("requested a group without impersonating a user name"))
		if lease := x.hold(asBob()); lease.User().GetName() != "bob" || !lease.Constrained() {
			t.Errorf("the lease is for %q, and Constrained is %v", lease.User().GetName(), lease.Constrained())
		}

		turnOff()
		fake.Pass(tooOld)
		x.expect(asBob(), http.StatusForbidden)
	})
}
