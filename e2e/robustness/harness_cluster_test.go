package robustness

import (
	"fmt"
	"os"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/internal/sandbox"
)

// A resource is one of those that the writers change.
type resource struct {
	schema.GroupVersionResource
	kind   string
	custom bool
}

var (
	pods      = resource{schema.GroupVersionResource{Version: "v1", Resource: "pods"}, "Pod", false}
	widgets   = resource{schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}, "Widget", true}
	gadgets   = resource{schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}, "Gadget", true}
	resources = []resource{pods, widgets, gadgets}
	// mirrored leaves out gadgets, which the gateways may not read, and so forward.
	mirrored = []resource{pods, widgets}
)

// A caller is a client's credential.
type caller string

const (
	tokenCaller       caller = "token"
	certificateCaller caller = "certificate"
)

var callers = []caller{tokenCaller, certificateCaller}

// A gatewayRole is a ClusterRole in testdata, and one of the things that it allows.
type gatewayRole struct {
	name   string
	allows authorizationv1.ResourceAttributes
}

var (
	readRole  = gatewayRole{"read", authorizationv1.ResourceAttributes{Verb: "watch", Resource: "pods"}}
	serveRole = gatewayRole{"serve", authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "users"}}
)

const gatewayAccount = "gateway"

// A cluster is a sandbox that holds testdata/cluster.yaml.
type cluster struct {
	*sandbox.Sandbox
	admin   client.Client
	dynamic dynamic.Interface
	gateway *rest.Config
	callers map[caller]*rest.Config
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	box, err := sandbox.Start(t.Context(), sandbox.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, box.Stop()) })

	c := &cluster{Sandbox: box, callers: map[caller]*rest.Config{}}
	c.admin, err = client.New(box.Admin(), client.Options{})
	must(t, err)
	c.dynamic, err = dynamic.NewForConfig(box.Admin())
	must(t, err)

	manifest, err := os.ReadFile("testdata/cluster.yaml")
	must(t, err)
	var objects unstructured.UnstructuredList
	must(t, yaml.Unmarshal(manifest, &objects))
	for i := range objects.Items {
		must(t, c.admin.Create(t.Context(), &objects.Items[i]))
	}

	c.gateway, err = box.ServiceAccount(t.Context(), metav1.NamespaceDefault, gatewayAccount)
	must(t, err)
	c.callers[tokenCaller], err = box.ServiceAccount(t.Context(), metav1.NamespaceDefault, "client")
	must(t, err)
	c.callers[certificateCaller], err = box.CertificateUser("client")
	must(t, err)
	c.grant(t, readRole)
	c.grant(t, serveRole)
	return c
}

// grant gives the gateway a role, and waits for the authorizer to know.
func (c *cluster) grant(t *testing.T, role gatewayRole) {
	t.Helper()
	must(t, c.admin.Create(t.Context(), role.binding()))
	c.awaitDecision(t, role, true)
}

// revoke undoes grant.
func (c *cluster) revoke(t *testing.T, role gatewayRole) {
	t.Helper()
	must(t, c.admin.Delete(t.Context(), role.binding()))
	c.awaitDecision(t, role, false)
}

func (r gatewayRole) binding() *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "gateway-" + r.name},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: r.name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: gatewayAccount}},
	}
}

func (c *cluster) awaitDecision(t *testing.T, role gatewayRole, allowed bool) {
	t.Helper()
	eventually(t, func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User:               serviceaccount.MakeUsername(metav1.NamespaceDefault, gatewayAccount),
			ResourceAttributes: &role.allows,
		}}
		if err := c.admin.Create(t.Context(), review); err != nil {
			return err
		}
		if review.Status.Allowed != allowed {
			return fmt.Errorf("the authorizer has not seen the change to the gateway's role %q", role.name)
		}
		return nil
	})
}

// revision returns the current revision of etcd.
func (c *cluster) revision(t *testing.T) uint64 {
	t.Helper()
	revision, err := c.EtcdRevision(t.Context())
	must(t, err)
	return uint64(revision)
}
