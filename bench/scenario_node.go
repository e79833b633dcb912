package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/procfs"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/kubefan/kubefan/internal/sandbox"
)

const (
	fullNode          = "full-node" // and the namespace of its objects
	fullNodePods      = 110
	fullNodeSecrets   = 300
	fullNodeSecretLen = 2 << 10
)

// nodeAPI measures `kubefan node` on a full node, with that node's rights, behind a gateway.
func nodeAPI(ctx context.Context, r *rig) (_ result, err error) {
	if err := r.fillNode(ctx); err != nil {
		return result{}, err
	}
	defer func() {
		err = errors.Join(err, r.admin.CoreV1().Pods(fullNode).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	}()
	return on(ctx, r.gateway(), func(gateway *server) (result, error) {
		identity, err := r.sandbox.CertificateUser("system:node:"+fullNode, user.NodesGroup)
		if err != nil {
			return result{}, err
		}
		identity.Host, identity.CAData = "https://"+gateway.address, r.ca
		if err := sandbox.WriteKubeconfig(r.path("node-kubeconfig"), identity); err != nil {
			return result{}, err
		}
		return on(ctx, func(ctx context.Context) (*server, error) {
			return r.startServer(ctx, "kubefan", []string{"node", "--node-name", fullNode, "--kubeconfig", r.path("node-kubeconfig")})
		}, func(node *server) (result, error) { return measureNode(ctx, node, gateway) })
	})
}

func measureNode(ctx context.Context, node, gateway *server) (res result, err error) {
	for resource, want := range map[string]int64{"pods": fullNodePods, "secrets": fullNodeSecrets} {
		list, err := node.request(ctx, http.MethodGet, "/api/v1/"+resource, nil)
		if got := gjson.GetBytes(list, "items.#").Int(); got != want {
			return res, errors.Join(err, fmt.Errorf("it has %d %s, not %d", got, resource, want))
		}
	}
	if _, err := node.request(ctx, http.MethodGet, "/apis", nil); err != nil {
		return res, err
	}
	process, err := procfs.NewProc(node.pid)
	if err != nil {
		return res, err
	}
	status, err := process.NewStatus()
	if err != nil {
		return res, err
	}
	sockets, err := gateway.connections()
	if err != nil {
		return res, err
	}
	if _, err := node.request(ctx, http.MethodGet, "/openapi/v3/api/v1", nil); err != nil {
		return res, err
	}
	explained, err := node.rss()
	if err != nil {
		return res, err
	}

	inMiB := func(work string, bytes uint64, t target) row {
		return row{work: work, gateway: size(float64(bytes))}.judged(float64(bytes)/(1<<20), t, " MiB")
	}
	res.add(
		inMiB(fmt.Sprintf("%d pods and %d Secrets: RSS", fullNodePods, fullNodeSecrets), status.VmRSS, atMost(50)),
		inMiB("its own memory (RssAnon)", status.RssAnon, target{}),
		inMiB("pages of the executable (RssFile)", status.RssFile, target{}),
		absolute("upstream connections: one for data, one for reviews", figure{}, count(sockets), atMost(2), ""),
	)
	res.note("Each Secret has %s. Measured after a list of each and discovery; after OpenAPI its own memory is %s.", size(fullNodeSecretLen), size(explained))
	return res, nil
}

// connections returns how many TCP connections to the server are established.
func (s *server) connections() (n float64, err error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	sockets, err := proc.NetTCP() //nolint:staticcheck // netlink would be a dependency for one count
	const established = 1
	for _, socket := range sockets {
		if socket.St == established && strings.HasSuffix(s.address, fmt.Sprint(":", socket.RemPort)) {
			n++
		}
	}
	return n, err
}

// fillNode creates the node's objects, and lets the gateway forward its reviews.
func (c *cluster) fillNode(ctx context.Context) error {
	core, meta, create := c.admin.CoreV1(), metav1.ObjectMeta{Name: fullNode}, metav1.CreateOptions{}
	_, namespaceErr := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: meta}, create)
	_, nodeErr := core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: meta}, create)
	_, roleErr := c.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: []string{"impersonate"}}},
	}, create)
	_, bindingErr := c.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: fullNode},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: gatewayNamespace, Name: gatewayAccount}},
	}, create)
	secretErr := inParallel(fullNodeSecrets, 8, func(i int) error {
		_, err := core.Secrets(fullNode).Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: podName(i)}, Data: map[string][]byte{"key": make([]byte, fullNodeSecretLen)},
		}, create)
		return err
	})
	podErr := inParallel(fullNodePods, 8, func(i int) error {
		pod := newPod(i)
		pod.Namespace, pod.Spec.NodeName = fullNode, fullNode
		for secret := i; secret < fullNodeSecrets; secret += fullNodePods {
			pod.Spec.ImagePullSecrets = append(pod.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: podName(secret)})
		}
		return c.runPod(ctx, pod)
	})
	return errors.Join(namespaceErr, nodeErr, roleErr, bindingErr, secretErr, podErr)
}
