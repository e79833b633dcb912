package webhook

import (
	"context"
	"time"

	"golang.org/x/sync/singleflight"
	authorizationv1 "k8s.io/api/authorization/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
	"github.com/kubefan/kubefan/internal/inject"
)

const (
	// answerLifetime lets the pods of one rollout share their questions.
	answerLifetime = 2 * time.Second
	maxAnswers     = 256
	// The rate of requests to kube-apiserver, whoever calls the webhook.
	requestsPerSecond, requestBurst = 100, 200
)

// A cluster answers the webhook's questions.
type cluster struct {
	name    types.NamespacedName
	config  *rest.Config
	client  kubernetes.Interface
	asking  singleflight.Group
	answers *cache.LRUExpireCache
}

func newCluster(config *rest.Config, name types.NamespacedName) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = requestsPerSecond, requestBurst
	client, err := kubernetes.NewForConfig(config)
	return &cluster{name: name, config: config, client: client, answers: cache.NewLRUExpireCache(maxAnswers)}, err
}

// remember returns a recent answer to the question, or else that of ask, which concurrent callers share.
func remember[T any](ctx context.Context, c *cluster, question string, ask func(context.Context) (T, error)) (answer T, err error) {
	if known, ok := c.answers.Get(question); ok {
		return known.(T), nil
	}
	asked := c.asking.DoChan(question, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		answer, err := ask(ctx)
		if err == nil {
			c.answers.Add(question, answer, answerLifetime)
		}
		return answer, err
	})
	select {
	case result := <-asked:
		return result.Val.(T), result.Err
	case <-ctx.Done():
		return answer, ctx.Err()
	}
}

func (c *cluster) gateway(ctx context.Context) (*inject.Gateway, error) {
	return remember(ctx, c, "gateway", func(ctx context.Context) (*inject.Gateway, error) {
		return inject.Find(ctx, c.client, c.config, c.name.String(), "")
	})
}

func (c *cluster) networkPolicies(ctx context.Context, namespace string) ([]networkingv1.NetworkPolicy, error) {
	return remember(ctx, c, "policies/"+namespace, func(ctx context.Context) ([]networkingv1.NetworkPolicy, error) {
		list, err := c.client.NetworkingV1().NetworkPolicies(namespace).List(ctx, metav1.ListOptions{ResourceVersion: "0"})
		if err != nil {
			return nil, err
		}
		return list.Items, nil
	})
}

func (c *cluster) mayReadOwnNode(ctx context.Context, namespace, account string) (bool, error) {
	review, err := c.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User:               serviceaccount.MakeUsername(namespace, account),
		Groups:             append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated),
		ResourceAttributes: &authorizationv1.ResourceAttributes{Group: nodev1alpha1.GroupName, Resource: "pods", Verb: "watch"},
	}}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
