package gateway

import (
	"context"
	"path"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/access"
	"github.com/kubefan/kubefan/internal/catalog"
	"github.com/kubefan/kubefan/internal/upstream"
)

// A need is a set of permissions, and what is lost without them.
type need struct {
	verbs     []string
	resources []authorizationv1.ResourceAttributes
	without   string
}

func needs(warm []upstream.WarmResource) []need {
	of := func(group string, resources ...string) (attributes []authorizationv1.ResourceAttributes) {
		for _, r := range resources {
			resource, subresource, _ := strings.Cut(r, "/")
			attributes = append(attributes, authorizationv1.ResourceAttributes{Group: group, Resource: resource, Subresource: subresource})
		}
		return attributes
	}
	reading := []string{"list", "watch"}
	all := []need{
		{[]string{"create"}, append(of(authenticationv1.GroupName, "tokenreviews"), of(authorizationv1.GroupName, "subjectaccessreviews")...),
			"nothing is answered from a mirror, and watches are refused"},
		{reading, of(rbacv1.GroupName, "roles", "rolebindings", "clusterroles", "clusterrolebindings"),
			"a revoked caller may go on reading for up to --reauthorize-after"},
		{reading, append(of(catalog.Definitions.Group, catalog.Definitions.Resource), of(catalog.APIServices.Group, catalog.APIServices.Resource)...),
			"custom resources, or built-in ones that are newer than this build, are forwarded"},
		{reading, []authorizationv1.ResourceAttributes{{Resource: "configmaps", Namespace: metav1.NamespaceSystem, Name: access.AuthoritiesConfigMap}},
			"front proxies are refused, and so are client certificates unless --client-ca-file is given"},
		{[]string{"impersonate"}, append(of("", "users", "groups"), of(authenticationv1.GroupName, "uids", "userextras/"+user.CredentialIDKey)...),
			"callers with a client certificate can read from mirrors, but their other requests get 503"},
	}
	for _, w := range warm {
		all = append(all, need{reading, of(w.Group, w.Resource), "its warm mirror cannot be filled, so the gateway does not become ready"})
	}
	return all
}

// reportMissingPermissions logs what the gateway may not do. None of it is fatal.
func reportMissingPermissions(ctx context.Context, client *upstream.Client, warm []upstream.WarmResource) {
	logger := klog.FromContext(ctx)
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	cluster, err := authorizationclient.NewForConfig(client.Config())
	for _, n := range needs(warm) {
		var missing []string
		if err == nil {
			missing, err = n.missing(ctx, cluster.SelfSubjectAccessReviews())
		}
		if len(missing) > 0 {
			logger.Info("Warning: missing permission", "permissions", strings.Join(missing, ", "), "consequence", n.without)
		}
	}
	if err != nil {
		logger.Error(err, "Cannot check the gateway's permissions")
	}
}

func (n need) missing(ctx context.Context, reviews authorizationclient.SelfSubjectAccessReviewInterface) (missing []string, err error) {
	for _, a := range n.resources {
		for _, a.Verb = range n.verbs {
			review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &a}}
			if review, err = reviews.Create(ctx, review, metav1.CreateOptions{}); err != nil {
				return missing, err
			}
			if !review.Status.Allowed {
				resource := schema.GroupResource{Group: a.Group, Resource: a.Resource}.String()
				missing = append(missing, a.Verb+" "+path.Join(resource, a.Subresource, a.Namespace, a.Name))
			}
		}
	}
	return missing, nil
}
