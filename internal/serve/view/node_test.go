package view

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// The API groups in which a caller may be granted everything.
const (
	coreGroup  = ""
	nodeGroup  = "node.kubefan.io"
	everyGroup = "*"
)

// What a view does with a request, other than refuse it.
const (
	asOutside = "as outside the view"
	narrowed  = "narrowed"
)

// port stands for the view of --node-view-port.
const port = "the port"

// A viewCase is a request and its outcome: one of the constants above, or a status code.
type viewCase struct {
	view string
	// token is "node" for the node n1, "pod" for a pod on it, "impostor" for a user with the
	// node's name but not its group, "user" or empty.
	token   string
	granted []string
	request string // such as "GET pods"
	want    string
}

func (c viewCase) run(t *testing.T) (refusal error) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := fake.New(t)
		server.SetToken("node", fake.User("system:node:n1", "system:nodes"))
		server.SetToken("impostor", fake.User("system:node:n1"))
		server.SetToken("pod", fake.PodUser("p", "n1"))
		server.SetToken("user", fake.User("alice"))
		server.AllowIf(func(a *authorizationv1.ResourceAttributes) bool {
			return slices.Contains(c.granted, a.Group) || slices.Contains(c.granted, everyGroup)
		})
		client, err := upstream.NewClient(server.Config())
		must(t, err)
		defer client.Close()
		views := &NodeViews{}
		views.Access, err = access.New(t.Context(), client, access.Options{ReauthorizeAfter: time.Minute, OutageGrace: time.Minute})
		must(t, err)

		var got string
		if got, refusal = c.outcome(t, views); refusal != nil {
			got = fmt.Sprint(responsewriters.ErrorToAPIStatus(refusal).Code)
		}
		if got != c.want {
			t.Errorf("%+q: got %q (%v)", c, got, refusal)
		}
	})
	return refusal
}

func (c viewCase) outcome(t *testing.T, views *NodeViews) (string, error) {
	method, path, _ := strings.Cut(c.request, " ")
	r := httptest.NewRequest(method, "/api/v1/namespaces/default/"+path, nil)
	if c.token != "" {
		r.Header = http.Header{"Authorization": {"Bearer " + c.token}}
	}
	caller, err := views.Access.Authenticate(r)
	must(t, err)
	v := views.ForPort()
	if c.view != port {
		if v, err = (Views{Nodes: views}).Named(viewpath.Node + c.view); err != nil {
			return "", err
		}
	}
	part, err := v.Part(t.Context(), caller, fake.InfoOf(r))
	if part == nil {
		return asOutside, err
	}
	_, err = part.Authorize(t.Context(), nil)
	return narrowed, err
}

func runAll(t *testing.T, cases []viewCase) {
	t.Helper()
	for _, c := range cases {
		_ = c.run(t)
	}
}

func TestViewAdmitsItsNodeItsGrantedPodsAndWhoeverMayReadOutsideIt(t *testing.T) {
	runAll(t, []viewCase{
		{"n1", "node", nil, "GET secrets", narrowed},
		{"n2", "node", nil, "GET secrets", "403"},
		{"n1", "impostor", nil, "GET secrets", "403"},
		{"n1", "pod", []string{nodeGroup}, "GET secrets", narrowed},
		{"n1", "pod", []string{coreGroup}, "GET secrets", narrowed},
		{"n1", "pod", nil, "GET secrets", "403"},
		{"n2", "pod", []string{nodeGroup}, "GET secrets", "403"},
		{"n1", "user", []string{nodeGroup}, "GET secrets", "403"},
		{"n1", "user", []string{coreGroup}, "GET secrets", narrowed},
		{"n1", "", []string{everyGroup}, "GET secrets", "401"},
		{Self, "node", nil, "GET pods", narrowed},
		{Self, "pod", []string{nodeGroup}, "GET pods", narrowed},
		{Self, "user", []string{everyGroup}, "GET pods", "400"},
		{"Not_a_name", "user", []string{everyGroup}, "GET pods", "400"},
	})
}

func TestRefusalOfAPodNamesTheNarrowGrant(t *testing.T) {
	if err := (viewCase{"n1", "pod", nil, "GET secrets", "403"}).run(t); !strings.Contains(fmt.Sprint(err), nodeGroup) {
		t.Errorf("the refusal is %q", err)
	}
}

func TestViewLeavesOtherRequestsToTheCluster(t *testing.T) {
	for _, request := range []string{"GET services", "GET pods/p/log", "POST secrets", "DELETE pods/p", "DELETE services"} {
		runAll(t, []viewCase{{"n1", "node", nil, request, asOutside}})
	}
}

func TestViewNeverDeletesMoreThanItShows(t *testing.T) {
	runAll(t, []viewCase{
		{"n1", "user", []string{everyGroup}, "DELETE pods", "405"},
		{"n1", "user", []string{everyGroup}, "DELETE secrets", "405"},
		{port, "pod", []string{coreGroup}, "DELETE pods", "405"},
		{port, "pod", []string{coreGroup, nodeGroup}, "DELETE configmaps", "405"},
		{port, "node", nil, "DELETE configmaps", "405"},
		{port, "pod", []string{coreGroup}, "DELETE configmaps", asOutside}, // it is shown them all
	})
}

func TestPortNarrowsReferencedResourcesOnlyForTheNodeAndItsGrantedPods(t *testing.T) {
	runAll(t, []viewCase{
		{port, "node", nil, "GET configmaps", narrowed},
		{port, "pod", []string{nodeGroup}, "GET configmaps", narrowed},
		{port, "pod", []string{nodeGroup, coreGroup}, "GET configmaps", narrowed},
		{port, "pod", []string{coreGroup}, "GET configmaps/c", asOutside},
		{port, "pod", []string{everyGroup}, "GET configmaps", asOutside},
		{port, "pod", nil, "GET configmaps", "403"},
		{port, "user", nil, "GET configmaps", asOutside},
		{port, "", nil, "GET configmaps", asOutside},
		{port, "pod", []string{coreGroup}, "GET pods", narrowed},
		{port, "pod", []string{everyGroup}, "GET pods", narrowed},
	})
}
