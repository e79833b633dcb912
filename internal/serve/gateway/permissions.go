package gateway

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

func needs(warm []feed.WarmResource) []host.Need {
	all := []host.Need{
		host.Reviews("nothing is answered from a mirror, and watches are refused"),
		host.RBAC,
		host.Needing(host.Following, "the token of a service account that keeps making requests is reviewed every few seconds", "serviceaccounts", "pods"),
		host.Needing(host.Following, "custom resources, or built-in ones that are newer than this build, are forwarded",
			catalog.Definitions.GroupResource().String(), catalog.APIServices.GroupResource().String()),
		host.Authorities,
		host.Needing([]string{"impersonate"}, "callers with a client certificate can read from mirrors, but their other requests get 503, except those of nodes if it may impersonate nodes",
			"users", "groups", "uids."+authenticationv1.GroupName, "userextras."+authenticationv1.GroupName+"/"+user.CredentialIDKey),
	}
	for _, w := range warm {
		all = append(all, host.Needing(host.Following, "its warm mirror cannot be filled, so the gateway does not become ready", w.GroupResource().String()))
	}
	return all
}

// reportMissingPermissions logs what the gateway may not do. None of it is fatal.
func reportMissingPermissions(ctx context.Context, client *upstream.Client, warm []feed.WarmResource) {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	for _, n := range needs(warm) {
		if _, err := n.Check(ctx, client); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot check the gateway's permissions")
			return
		}
	}
}
