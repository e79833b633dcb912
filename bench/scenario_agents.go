package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	nodev1alpha1 "github.com/kubefan/kubefan/api/node/v1alpha1"
)

// viewAgents starts an agent on every node at once. Each is a pod with its own
// token and an open connection. On kube-apiserver it selects its node's pods, and
// through the gateway it reads the view "self".
func viewAgents(ctx context.Context, r *rig) (res result, err error) {
	agents := r.scaled(1000)
	if err := r.setPods(ctx, agents*podsPerNode); err != nil {
		return res, err
	}
	tokens, err := r.agentTokens(ctx, agents)
	if err != nil {
		return res, err
	}
	// The gateway goes first, or kube-apiserver would remember the tokens that it is asked to review.
	storms, err := onEach(ctx, func(s *server) (storm, error) { return measureAgents(ctx, r, s, tokens) }, r.gateway("--warm=pods"), r.directOnceTokensAreForgotten)
	if err != nil {
		return res, err
	}
	gateway, direct := storms[0], storms[1]

	res.add(
		versus(fmt.Sprintf("%d agents start on their nodes' share of %d pods: CPU", agents, r.pods), duration(direct.serverCPU), duration(gateway.serverCPU), figure{}, atLeast(10)),
		versus("CPU of both servers together", duration(direct.serverCPU), duration(gateway.serverCPU+gateway.apiServerCPU), figure{}, target{}),
		versus("time until all have synced", duration(direct.took), duration(gateway.took), figure{}, target{}),
	)
	res.note("The mirror is warm. Neither server has seen the tokens, so kubefan has each one reviewed, and then its access.")
	res.note("Requests refused with 429 and retried: %d direct, %d through kubefan.", direct.retries, gateway.retries)
	return res, nil
}

func (r *rig) directOnceTokensAreForgotten(ctx context.Context) (*server, error) {
	const tokenCacheTTL = 10 * time.Second // kube-apiserver's
	return r.apiServer(), sleep(ctx, tokenCacheTTL)
}

// agentTokens returns a token for the first pod of each node. Their account may
// watch all pods, which kube-apiserver needs, and those of its own view.
func (c *cluster) agentTokens(ctx context.Context, nodes int) ([]string, error) {
	meta := metav1.ObjectMeta{Name: podAccount}
	accounts := c.admin.CoreV1().ServiceAccounts(podNamespace)
	_, accountErr := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	_, roleErr := c.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: meta,
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{"", nodev1alpha1.GroupName}, Resources: []string{"pods"}, Verbs: readVerbs}},
	}, metav1.CreateOptions{})
	_, bindingErr := c.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: podAccount},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: podNamespace, Name: podAccount}},
	}, metav1.CreateOptions{})
	if err := errors.Join(accountErr, roleErr, bindingErr); err != nil {
		return nil, err
	}

	tokens := make([]string, nodes)
	return tokens, inParallel(nodes, 8, func(i int) error {
		issued, err := accounts.CreateToken(ctx, podAccount, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: podName(i * podsPerNode)},
		}}, metav1.CreateOptions{})
		if err == nil {
			tokens[i] = issued.Status.Token
		}
		return err
	})
}

func measureAgents(ctx context.Context, r *rig, s *server, tokens []string) (cost storm, err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	apiServer := r.apiServer()
	inView := s.pid != apiServer.pid
	var root string
	if inView {
		root = "/views/node/self"
	}

	var retries atomic.Int64
	clients, agents := make(crowd, len(tokens)), make([]corev1client.CoreV1Interface, len(tokens))
	defer clients.close()
	err = inParallel(len(tokens), 8, func(i int) (err error) {
		if clients[i], err = s.connect(ctx, tokens[i]); err == nil {
			agents[i], err = clients[i].watcher(root, &retries, fail)
		}
		return err
	})
	if err := errors.Join(err, s.collectGarbage(ctx), apiServer.collectGarbage(ctx)); err != nil {
		return cost, err
	}

	start := func() error {
		defer func(began time.Time) { cost.took = time.Since(began) }(time.Now())
		return inParallel(len(agents), len(agents), func(node int) error { return startAgent(ctx, agents[node], node, inView) })
	}
	cost.serverCPU, cost.apiServerCPU, err = r.cpuOfBothDuring(ctx, s, start)
	cost.retries = retries.Load()
	return cost, errors.Join(err, context.Cause(ctx))
}

// startAgent returns once an agent has exactly its node's pods. Its watch lasts until ctx ends.
func startAgent(ctx context.Context, agent corev1client.CoreV1Interface, node int, inView bool) error {
	var fields string
	if !inView {
		fields = "spec.nodeName=" + nodeName(node*podsPerNode)
	}
	want := make([]string, podsPerNode)
	for i := range want {
		want[i] = podName(node*podsPerNode + i)
	}
	for {
		w, got, err := streamingList(ctx, agent.Pods(metav1.NamespaceAll).Watch, fields)
		if apierrors.IsTooManyRequests(err) { // client-go has waited and retried, and an informer would go on
			continue
		} else if err != nil {
			return err
		}
		context.AfterFunc(ctx, w.Stop)
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the agent of %s has the pods %q", nodeName(node*podsPerNode), got)
		}
		return nil
	}
}
