package access

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

const (
	reauthorizeAfter = 90 * time.Second
	outageGrace      = 30 * time.Second
	// tooOld is just past the age at which a decision that is not watched serves no new request.
	tooOld = 5*time.Second + time.Millisecond

	allSecrets = "/api/v1/secrets"
)

var readSecrets = []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get", "list", "watch"}}}

func readerRole(rules []rbacv1.PolicyRule) *rbacv1.ClusterRole {
	role := &rbacv1.ClusterRole{Rules: rules}
	role.Name = "reader"
	return role
}

// readerBinding binds the readerRole to groups.
func readerBinding(name string, groups ...string) *rbacv1.ClusterRoleBinding {
	b := &rbacv1.ClusterRoleBinding{RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "reader"}}
	b.Name = name
	for _, group := range groups {
		b.Subjects = append(b.Subjects, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group})
	}
	return b
}

// A fixture is a running controller and its cluster. There the token "alice" names a user in the
// group dev. The binding "readers" lets that group and all service accounts read Secrets, and
// the authorizer allows everything in its name until the test says otherwise.
type fixture struct {
	*fake.Server
	t *testing.T
	c *Controller
}

// withController runs a test in a bubble. Each of prepare is called before the controller starts.
func withController(t *testing.T, test func(*testing.T, *fixture), prepare ...func(*fake.Server, *Options)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		x := &fixture{Server: fake.New(t), t: t}
		x.SetToken("alice", fake.User("alice", "dev"))
		x.Put(readerRole(readSecrets), readerBinding("readers", "dev", "system:serviceaccounts"))
		x.Allow(fake.ByBinding("readers"))

		client, err := upstream.NewClient(x.Config())
		x.must(err)
		t.Cleanup(client.Close)
		pool := feed.NewPool(client, catalog.Fixed(fake.Discovery()), feed.PoolOptions{IdleTimeout: time.Hour, SelfCheckInterval: time.Hour, MemoryLimit: 1 << 30})
		options := Options{ReauthorizeAfter: reauthorizeAfter, OutageGrace: outageGrace, Presence: pool.Presence}
		for _, f := range prepare {
			f(x.Server, &options)
		}
		x.c, err = New(t.Context(), client, options)
		x.must(err)
		fake.Run(t, func(ctx context.Context) { pool.Run(ctx, func() {}) })
		fake.Run(t, func(ctx context.Context) { x.c.Run(ctx, func() {}) })
		fake.Pass(time.Millisecond)
		test(t, x)
	})
}

func (x *fixture) must(err error) {
	x.t.Helper()
	if err != nil {
		x.t.Fatal(err)
	}
}

func get(token, path string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, path, nil)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

func codeOf(err error) int {
	if err == nil {
		return http.StatusOK
	}
	return int(responsewriters.ErrorToAPIStatus(err).Code)
}

func (x *fixture) authorize(r *http.Request, wake func()) (*Lease, error) {
	caller, err := x.c.Authenticate(r)
	if err != nil {
		return nil, err
	}
	return x.c.Authorize(r.Context(), caller, fake.InfoOf(r), nil, wake)
}

// expect makes a new request.
func (x *fixture) expect(r *http.Request, want int) {
	x.t.Helper()
	lease, err := x.authorize(r, nil)
	if err == nil {
		lease.Release()
	}
	if codeOf(err) != want {
		x.t.Errorf("a new request got %d (%v), want %d", codeOf(err), err, want)
	}
}

// expectList makes a new list of Secrets.
func (x *fixture) expectList(token string, want int) {
	x.t.Helper()
	x.expect(get(token, allSecrets), want)
}

// expectReviews takes the numbers since the start.
func (x *fixture) expectReviews(tokens, accesses int) {
	x.t.Helper()
	if gotTokens, gotAccesses := x.Count(fake.IsTokenReview), x.Count(fake.IsAccessReview); gotTokens != tokens || gotAccesses != accesses {
		x.t.Errorf("there were %d token and %d access reviews, want %d and %d", gotTokens, gotAccesses, tokens, accesses)
	}
}

// hold returns the lease of a request that stays open.
func (x *fixture) hold(r *http.Request) *Lease {
	x.t.Helper()
	lease, err := x.authorize(r, func() {})
	x.must(err)
	x.t.Cleanup(lease.Release)
	return lease
}

// What the holder of a lease may deliver, unless the lease is lost.
const (
	everything = "everything"
	oldChanges = "old changes"
	nothing    = "nothing"
)

// expectHolder takes one of the constants above, or the text of the status code of a lost lease.
func (x *fixture) expectHolder(l *Lease, want string) {
	x.t.Helper()
	got := oldChanges
	switch until, err := l.ConfirmedUntil(); {
	case err != nil:
		got = http.StatusText(codeOf(err))
	case until.IsZero():
		got = nothing
	case until.After(time.Now()):
		got = everything
	}
	if got != want {
		x.t.Errorf("the holder gets %q, want %q", got, want)
	}
}
