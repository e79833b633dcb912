package host

import (
	"context"
	"path"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

// A Need is a set of permissions, and what is lost without them.
type Need struct {
	verbs     []string
	resources []authorizationv1.ResourceAttributes
	without   string
}

// Needing returns the need for verbs on resources that are named as in
// "nodes" or "userextras.authentication.k8s.io/scopes".
func Needing(verbs []string, without string, resources ...string) Need {
	n := Need{verbs: verbs, without: without}
	for _, r := range resources {
		name, subresource, _ := strings.Cut(r, "/")
		parsed := schema.ParseGroupResource(name)
		n.resources = append(n.resources, authorizationv1.ResourceAttributes{Group: parsed.Group, Resource: parsed.Resource, Subresource: subresource})
	}
	return n
}

// Following are the verbs with which a resource is kept up with.
var Following = []string{"list", "watch"}

// What package access needs, beside reviews.
var (
	RBAC = Needing(Following, "repeated requests cost reviews, and a revoked caller's open watches may last for up to --reauthorize-after",
		"roles."+rbacv1.GroupName, "rolebindings."+rbacv1.GroupName, "clusterroles."+rbacv1.GroupName, "clusterrolebindings."+rbacv1.GroupName)
	Authorities = Need{Following, []authorizationv1.ResourceAttributes{{Resource: "configmaps", Namespace: metav1.NamespaceSystem, Name: access.AuthoritiesConfigMap}},
		"front proxies are refused, and so are client certificates unless --client-ca-file is given"}
)

// Reviews returns the need to ask the cluster about callers.
func Reviews(without string) Need {
	return Needing([]string{"create"}, without, "tokenreviews."+authenticationv1.GroupName, "subjectaccessreviews."+authorizationv1.GroupName)
}

// Check reports whether the client has all that is needed, and logs what it lacks.
func (n Need) Check(ctx context.Context, client *upstream.Client) (bool, error) {
	cluster, err := authorizationclient.NewForConfig(client.Config())
	if err != nil {
		return false, err
	}
	var missing []string
	for _, a := range n.resources {
		for _, a.Verb = range n.verbs {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &a}}
			if review, err = cluster.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
				return false, err
			}
			if !review.Status.Allowed {
				resource := schema.GroupResource{Group: a.Group, Resource: a.Resource}.String()
				missing = append(missing, a.Verb+" "+path.Join(resource, a.Subresource, a.Namespace, a.Name))
			}
		}
	}
	if len(missing) > 0 {
		klog.FromContext(ctx).Info("Warning: missing permission", "permissions", strings.Join(missing, ", "), "consequence", n.without)
	}
	return len(missing) == 0, nil
}
