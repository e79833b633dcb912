package upstream

import (
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

var certified = Identity{User: &user.DefaultInfo{Name: "alice", Groups: []string{"dev"}}}

func forward(c *Client, id Identity, target string, header http.Header) (*httptest.ResponseRecorder, error) {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	maps.Copy(r.Header, header)
	return w, c.Forward(w, r, id)
}

func TestForwardingSendsTheGivenIdentityAndNoOther(t *testing.T) {
	stray := http.Header{
		"Authorization": {"Bearer stray"}, "Impersonate-User": {"root"}, "Impersonate-Group": {"system:masters"}, "X-Remote-User": {"root"},
	}
	hopByHop := http.Header{"Connection": {"Authorization, Impersonate-User, Impersonate-Group"}}
	for name, test := range map[string]struct {
		id   Identity
		want http.Header
	}{
		"anonymous": {Identity{}, http.Header{}},
		"token":     {Identity{Token: "abc"}, http.Header{"Authorization": {"Bearer abc"}}},
		"token that impersonates": {
			Identity{Token: "abc", Impersonation: http.Header{"Impersonate-User": {"bob"}}},
			http.Header{"Authorization": {"Bearer abc"}, "Impersonate-User": {"bob"}},
		},
		"anonymous that impersonates": {Identity{Impersonation: http.Header{"Impersonate-User": {"bob"}}}, http.Header{"Impersonate-User": {"bob"}}},
		"certificate": {
			certified,
			http.Header{"Authorization": {"Bearer " + fake.OwnToken}, "Impersonate-User": {"alice"}, "Impersonate-Group": {"dev"}},
		},
	} {
		withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
			for _, header := range []http.Header{nil, stray, hopByHop} {
				if w, err := forward(c, test.id, "/api/v1/secrets", header); err != nil || w.Code != http.StatusOK {
					t.Fatalf("%s: got %d, %v", name, w.Code, err)
				}
				got := server.Last(proxy.Any).Header.Clone()
				maps.DeleteFunc(got, func(name string, _ []string) bool { return stray[name] == nil })
				if diff := cmp.Diff(test.want, got); diff != "" {
					t.Errorf("%s with the headers %v (-want +sent):\n%s", name, header, diff)
				}
			}
		})
	}
}

func TestUserWhoWouldArriveAsAnotherIsNotForwarded(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		for _, u := range []*user.DefaultInfo{
			{Groups: []string{"dev"}},
			{Name: " admin"},
			{Name: "alice", Groups: []string{"system:masters "}},
			{Name: "alice", Extra: map[string][]string{"scope": {"all\t"}}},
		} {
			if _, err := forward(c, Identity{User: u}, "/api/v1/secrets", nil); !apierrors.IsServiceUnavailable(err) {
				t.Errorf("%+v got %v, want 503", u, err)
			}
		}
		if n := server.Count(proxy.Any); n > 0 {
			t.Errorf("%d requests were sent", n)
		}
	})
}

func TestRefusalOfTheGatewayIsNotTheCallers(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.Refuse(proxy.PathHas("/secrets"), fake.ErrForbidden)
		server.Refuse(proxy.PathHas("/pods"), apierrors.NewForbidden(schema.GroupResource{Resource: "users"}, "alice", errors.New(`User "kubefan" cannot impersonate resource "users"`)))

		if w, err := forward(c, certified, "/api/v1/secrets", nil); err != nil || w.Code != http.StatusForbidden || !strings.Contains(w.Body.String(), "no grant") {
			t.Errorf("the caller's refusal came as %d %q, %v", w.Code, w.Body, err)
		}
		if w, err := forward(c, certified, "/api/v1/pods", nil); !apierrors.IsServiceUnavailable(err) || w.Body.Len() > 0 {
			t.Errorf("the gateway's refusal came as %q, %v; want 503 and nothing written", w.Body, err)
		}
	})
}

func TestPathAndQueryAreForwardedAsTheyWereSpelled(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		const target = "/api/v1/namespaces/a%2Fb/../secrets?a=1;b=%zz"
		if _, err := forward(c, certified, "http://elsewhere.invalid"+target, nil); err != nil {
			t.Fatal(err)
		}
		if got, want := server.Last(proxy.Any).URL.String(), server.Config().Host+target; got != want {
			t.Errorf("sent %s, want %s", got, want)
		}
	})
}

func TestNothingIsForwardedWhileTheUpstreamIsAway(t *testing.T) {
	withClient(t, func(t *testing.T, server *fake.Server, c *Client) {
		server.GoAway()
		c.Observe(fake.ErrNoAnswer)

		_, err := forward(c, Identity{Token: "abc"}, "/api/v1/secrets", nil)

		if sent := server.Count(proxy.PathHas("/secrets")); !apierrors.IsServiceUnavailable(err) || sent > 0 {
			t.Errorf("got %v after %d requests, want 503 after none", err, sent)
		}
	})
}
