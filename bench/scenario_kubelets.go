package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/sandbox"
)

const (
	// podsPerApp is how many pods in a row belong to one app, as those of a Deployment do.
	podsPerApp = 20
	// The objects that every pod uses.
	rootCAConfigMap, pullSecret = "kube-root-ca.crt", "registry"

	// podsPerSecond is the rate at which kube-controller-manager creates pods by default.
	podsPerSecond = 20
	// afterPodStart is how long requests are still counted once the last pod is running.
	afterPodStart = 3 * time.Second
)

// A podStart is what it took for kubelets to start the pods.
type podStart struct {
	took           time.Duration
	failedMounts   []string
	before, during requestCounts
}

// kubeletsStartPods has real kubelets start pods, first directly and then through the gateway.
func kubeletsStartPods(ctx context.Context, r *rig) (res result, err error) {
	nodes, pods := r.scaled(10), r.scaled(200)
	direct, err := startPodsOnOwnCluster(ctx, *r, nodes, pods, func(r *rig) starter { return r.direct })
	if err != nil {
		return res, err
	}
	through, err := startPodsOnOwnCluster(ctx, *r, nodes, pods, func(r *rig) starter { return r.gateway("--warm=pods,secrets,configmaps") })
	if err != nil {
		return res, err
	}

	directFailures := float64(len(direct.failedMounts))
	res.add(
		versus(fmt.Sprintf("%d kubelets start %d pods: Secret and ConfigMap reads, and reviews, that reach kube-apiserver", nodes, pods),
			count(direct.during.total()), count(through.during.total()), figure{}, atLeast(2)),
		absolute("Failed mounts", count(directFailures), count(float64(len(through.failedMounts))), atMost(directFailures), ""),
		absolute("Time until all are running", duration(direct.took), duration(through.took), target{}, ""),
	)
	describe := func(how string, s podStart) {
		res.note("%s: %s. Before the first pod, and not counted: %s.", how, s.during, s.before)
		if len(s.failedMounts) > 0 {
			res.note("One of its failed mounts: %s", s.failedMounts[0])
		}
	}
	describe("Directly", direct)
	describe("Through the gateway", through)
	res.note("A kubelet needs one watch for each object. It lists, and watches again, if it asked before the Node authorizer knew of the pod.")
	return res, nil
}

// startPodsOnOwnCluster replaces the cluster of its copy of the rig with one that keeps an audit log.
func startPodsOnOwnCluster(ctx context.Context, r rig, nodes, pods int, serverOf func(*rig) starter) (_ podStart, err error) {
	log, flags, err := newAuditLog(r.dir)
	if err != nil {
		return podStart{}, err
	}
	box, err := sandbox.Start(ctx, sandbox.Options{APIServerArgs: append(flags, "--enable-admission-plugins=NodeRestriction")})
	if err != nil {
		return podStart{}, err
	}
	defer func() { err = errors.Join(err, box.Stop()) }()
	r.cluster = &cluster{sandbox: box}
	if err := r.setUp(ctx); err != nil {
		return podStart{}, err
	}
	if err := errors.Join(r.letGatewayImpersonateNodes(ctx), r.createMountedObjects(ctx, pods)); err != nil {
		return podStart{}, err
	}
	if _, err := box.StartScheduler(ctx, os.Stderr); err != nil {
		return podStart{}, err
	}
	return on(ctx, serverOf(&r), func(s *server) (podStart, error) { return r.measurePodStart(ctx, s, log, nodes, pods) })
}

func (c *cluster) measurePodStart(ctx context.Context, s *server, log *auditLog, nodes, pods int) (start podStart, err error) {
	kubelets := make([]*sandbox.Kubelet, nodes)
	err = inParallel(nodes, nodes, func(i int) (err error) {
		kubelets[i], err = c.sandbox.StartKubelet(ctx, os.Stderr, fmt.Sprint("hollow-", i), &rest.Config{Host: "https://" + s.address, TLSClientConfig: s.tls})
		return err
	})
	if err != nil {
		return start, err
	}
	if start.before, err = log.next(); err != nil {
		return start, err
	}
	if start.took, err = c.runPods(ctx, pods); err != nil {
		return start, err
	}
	if err := sleep(ctx, afterPodStart); err != nil {
		return start, err
	}
	if start.during, err = log.next(); err != nil {
		return start, err
	}
	for _, kubelet := range kubelets {
		failed, err := kubelet.FailedMounts()
		if err := errors.Join(err, kubelet.Kill()); err != nil {
			return start, err
		}
		start.failedMounts = append(start.failedMounts, failed...)
	}
	return start, nil
}

// runPods creates the pods, and returns the time from the first creation until all are running.
// A kubelet starts no pod before it has written all of its volumes.
func (c *cluster) runPods(ctx context.Context, n int) (time.Duration, error) {
	pods, began := c.admin.CoreV1().Pods(podNamespace), time.Now()
	err := inParallel(n, n, func(i int) error {
		if err := sleep(ctx, time.Until(began.Add(time.Duration(i)*time.Second/podsPerSecond))); err != nil {
			return err
		}
		_, err := pods.Create(ctx, podWithMounts(i), metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return 0, err
	}
	// It polls because kube-apiserver ends watches that fall behind, as they may on so busy a machine.
	err = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		waiting, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "status.phase!=Running", Limit: 1})
		return err == nil && len(waiting.Items) == 0, err
	})
	return time.Since(began), err
}

func kubeletApp(pod int) string { return fmt.Sprint("app-", pod/podsPerApp) }

// podWithMounts returns a pod that mounts a Secret and a ConfigMap of its own, and one of each of its
// app's. Like most pods it also has a pull secret, and a token with the cluster's CA.
func podWithMounts(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: podName(i)}, Spec: corev1.PodSpec{
		ServiceAccountName: kubeletApp(i),
		ImagePullSecrets:   []corev1.LocalObjectReference{{Name: pullSecret}},
		Containers:         []corev1.Container{{Name: "main", Image: "registry.example.com/app:1"}},
	}}
	mount := func(name string, source corev1.VolumeSource) {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
		pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/etc/" + name})
	}
	for whose, name := range map[string]string{"own": pod.Name, "app": kubeletApp(i)} {
		mount(whose+"-secret", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}})
		mount(whose+"-config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}})
	}
	mount("api-access", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
		{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
		{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: corev1.LocalObjectReference{Name: rootCAConfigMap}}},
	}}})
	return pod
}

// createMountedObjects creates all that the first n of podWithMounts refer to.
func (c *cluster) createMountedObjects(ctx context.Context, n int) error {
	core, options := c.admin.CoreV1(), metav1.CreateOptions{}
	content := map[string][]byte{"content": make([]byte, 2<<10)}
	secret := func(name string) error {
		_, err := core.Secrets(podNamespace).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: content}, options)
		return err
	}
	configMap := func(name string) error {
		_, err := core.ConfigMaps(podNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, BinaryData: content}, options)
		return err
	}
	return errors.Join(secret(pullSecret), configMap(rootCAConfigMap),
		inParallel(n, 8, func(i int) error { return errors.Join(secret(podName(i)), configMap(podName(i))) }),
		inParallel((n+podsPerApp-1)/podsPerApp, 8, func(i int) error {
			app := kubeletApp(i * podsPerApp)
			_, err := core.ServiceAccounts(podNamespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: app}}, options)
			return errors.Join(err, secret(app), configMap(app))
		}))
}

// letGatewayImpersonateNodes adds to the gateway's role what the chart's impersonation.nodes does.
func (c *cluster) letGatewayImpersonateNodes(ctx context.Context) error {
	roles := c.admin.RbacV1().ClusterRoles()
	role, err := roles.Get(ctx, gatewayAccount, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var verbs []string
	for _, verb := range []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"} {
		verbs = append(verbs, "impersonate-on:arbitrary-node:"+verb)
	}
	role.Rules = append(role.Rules,
		rbacv1.PolicyRule{APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"nodes"}, Verbs: []string{"impersonate:arbitrary-node"}},
		rbacv1.PolicyRule{APIGroups: []string{"*"}, Resources: []string{"*"}, Verbs: verbs},
		rbacv1.PolicyRule{NonResourceURLs: []string{"*"}, Verbs: verbs[:1]})
	_, err = roles.Update(ctx, role, metav1.UpdateOptions{})
	return err
}
