package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const preflightTimeout = 2 * upstream.RequestTimeout

// reach checks that the cluster answers and can be forwarded to safely.
func reach(ctx context.Context, client *upstream.Client) error {
	ctx, cancel := context.WithTimeout(ctx, preflightTimeout)
	defer cancel()
	config := client.Config()
	cluster, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	_, err = cluster.ServerVersionWithContext(ctx)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // without the URL, which the message has already
	}
	switch {
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s does not accept the credentials in the kubeconfig", config.Host)
	case err != nil:
		return fmt.Errorf("cannot reach the cluster at %s: %w", config.Host, err)
	}

	config.Transport = client.As(upstream.Identity{})
	anonymous, err := authenticationclient.NewForConfig(config)
	if err != nil {
		return err
	}
	review, err := anonymous.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err == nil && review.Status.UserInfo.Username != user.Anonymous {
		return fmt.Errorf("%s takes a request without credentials for one by %q, so every caller would act as that user; connect to kube-apiserver itself, not through a proxy that logs in",
			config.Host, review.Status.UserInfo.Username)
	}
	return nil
}

// resolveWarm looks up the resources that --warm and --cached-gets name.
func resolveWarm(ctx context.Context, client *upstream.Client, options *Options) (warm []feed.WarmResource, cached []schema.GroupVersionResource, err error) {
	if len(options.Warm)+len(options.CachedGets) == 0 {
		return nil, nil, nil
	}
	resources, err := catalog.New(client.Config())
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		resources.Run(ctx)
	}()
	defer func() {
		cancel()
		<-stopped
	}()
	select {
	case <-resources.Started():
	case <-stopped:
		return nil, nil, fmt.Errorf("cannot discover the cluster's resources: %w", ctx.Err())
	}

	for i, name := range slices.Concat(options.Warm, options.CachedGets) {
		flag := "--warm"
		w, err := feed.ParseWarm(resources, name)
		if i >= len(options.Warm) {
			flag, cached = "--cached-gets", append(cached, w.GroupVersionResource)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", flag, err)
		}
		warm = append(warm, w)
	}
	return warm, cached, nil
}
