package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/kubernetes"

	"github.com/kubefan/kubefan/internal/sandbox"
)

const (
	podNamespace     = "storefront"
	callerNamespace  = "agents"
	gatewayNamespace = "kubefan"
	gatewayAccount   = "kubefan"
	podReader        = "pod-reader" // the callers' role, which also covers Secrets, and its binding
)

var readVerbs = []string{"get", "list", "watch"}

// A cluster is the sandbox, with the accounts and pods that scenarios use.
type cluster struct {
	sandbox      *sandbox.Sandbox
	admin        kubernetes.Interface
	version      string
	gatewayToken string

	tokens   []string // of the callers made so far
	pods     int      // podName(i) exists for every i in [0, pods)
	podSizes string
}

func startCluster(ctx context.Context) (*cluster, error) {
	box, err := sandbox.Start(ctx, sandbox.Options{})
	if err != nil {
		return nil, err
	}
	c := &cluster{sandbox: box}
	if err := c.setUp(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("setting up the cluster: %w", err), box.Stop())
	}
	return c, nil
}

func (c *cluster) setUp(ctx context.Context) (err error) {
	if c.admin, err = kubernetes.NewForConfig(c.sandbox.Admin()); err != nil {
		return err
	}
	version, err := c.admin.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	c.version = version.GitVersion

	for _, name := range []string{podNamespace, callerNamespace, gatewayNamespace} {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if _, err := c.admin.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	role := &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: podReader},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods", "secrets"}, Verbs: readVerbs}},
	}
	if _, err := c.admin.RbacV1().Roles(podNamespace).Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	return c.setUpGatewayAccount(ctx)
}

// setUpGatewayAccount makes the gateway an ordinary service account too. An
// administrator would be spared RBAC and priority and fairness.
func (c *cluster) setUpGatewayAccount(ctx context.Context) error {
	config, err := c.sandbox.ServiceAccount(ctx, gatewayNamespace, gatewayAccount)
	if err != nil {
		return err
	}
	c.gatewayToken = config.BearerToken

	role := &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: gatewayAccount},
		Rules: []rbacv1.PolicyRule{
			{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: readVerbs},
			{APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"tokenreviews"}, Verbs: []string{"create"}},
			{APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"subjectaccessreviews"}, Verbs: []string{"create"}},
		},
	}
	if _, err := c.admin.RbacV1().ClusterRoles().Create(ctx, role, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err = c.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: gatewayNamespace, Name: gatewayAccount}},
	}, metav1.CreateOptions{})
	return err
}

// callers returns the tokens of n different service accounts.
func (c *cluster) callers(ctx context.Context, n int) ([]string, error) {
	added := make([]string, max(0, n-len(c.tokens)))
	err := inParallel(len(added), 8, func(i int) error {
		config, err := c.sandbox.ServiceAccount(ctx, callerNamespace, fmt.Sprintf("agent-%d", len(c.tokens)+i))
		if err == nil {
			added[i] = config.BearerToken
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("creating callers: %w", err)
	}
	c.tokens = append(c.tokens, added...)
	return c.tokens[:n], nil
}

// grant lets the callers read pods, and returns once kube-apiserver agrees.
func (c *cluster) grant(ctx context.Context) error {
	group := serviceaccount.MakeNamespaceGroupName(callerNamespace)
	if err := c.bind(ctx, podReader, group); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		Groups:             []string{group},
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: podNamespace, Verb: "watch", Resource: "pods"},
	}}
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		answer, err := c.admin.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed, err
	})
}

// bind creates a RoleBinding that lets a group read pods.
func (c *cluster) bind(ctx context.Context, name, group string) error {
	_, err := c.admin.RbacV1().RoleBindings(podNamespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: podReader},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: group}},
	}, metav1.CreateOptions{})
	return err
}

func (c *cluster) unbind(ctx context.Context, name string) error {
	return c.admin.RbacV1().RoleBindings(podNamespace).Delete(ctx, name, metav1.DeleteOptions{})
}

// restartAPIServer replaces kube-apiserver with a process that has served nobody.
func (c *cluster) restartAPIServer(ctx context.Context) error {
	if err := c.sandbox.KillAPIServer(); err != nil {
		return err
	}
	return c.sandbox.StartAPIServer(ctx)
}
