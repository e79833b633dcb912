package main

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

const (
	// Of every ownShare namespaces, one is the callers'. It has podsPerNamespace pods, and each other has one.
	ownShare, podsPerNamespace = 10, 20
	tenantRole                 = "tenant"

	myView   = "/views/mine"
	teamView = "/views/namespaces/" + teamLabel + "=true"
	allPods  = "/api/v1/pods"
)

// A tenancy is a cluster of its own in which the callers may read only in some namespaces.
type tenancy struct {
	*rig
	own []string
}

func tenantNamespace(i int) string { return fmt.Sprintf("tenant-%04d", i) }

func podsIn(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

// namespaceViews compares a view with what a client does without one: a list and a watch for each namespace.
func namespaceViews(ctx context.Context, r *rig) (res result, err error) {
	t := &tenancy{rig: r}
	if err := t.fill(ctx, r.scaled(200)*ownShare); err != nil {
		return res, err
	}
	if err := t.compareLists(ctx, &res); err != nil {
		return res, err
	}
	err = t.compareWatches(ctx, &res)
	return res, err
}

func (t *tenancy) fill(ctx context.Context, namespaces int) error {
	_, err := t.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: metav1.ObjectMeta{Name: tenantRole},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods", "configmaps"}, Verbs: readVerbs}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for i := 0; i < namespaces; i += ownShare {
		t.own = append(t.own, tenantNamespace(i))
	}
	return inParallel(namespaces, 16, func(i int) error {
		name, pods := tenantNamespace(i), 1
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{teamLabel: "true"}}}
		_, err := t.admin.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
		if i%ownShare == 0 && err == nil {
			pods, err = podsPerNamespace, t.letRead(ctx, name, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: serviceaccount.MakeNamespaceGroupName(callerNamespace)})
		}
		for j := 0; j < pods && err == nil; j++ {
			pod := newPod(i*podsPerNamespace + j)
			pod.Namespace = name
			err = t.runPod(ctx, pod)
		}
		return err
	})
}

func (t *tenancy) letRead(ctx context.Context, namespace string, who rbacv1.Subject) error {
	_, err := t.admin.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: tenantRole}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: tenantRole}, Subjects: []rbacv1.Subject{who},
	}, metav1.CreateOptions{})
	return err
}

// listOf makes a consistent list with client-go's defaults, and returns its items and resourceVersion.
func (c *client) listOf(ctx context.Context, path string) (items int, version string, _ error) {
	response, err := c.read(ctx, path, clientDefaults, url.Values{})
	if err != nil {
		return 0, "", err
	}
	body, err := readBody(response)
	if err == nil {
		body, err = clientDefaults.unpack(body)
	}
	if err != nil {
		return 0, "", err
	}
	items, rv := clientDefaults.summary(body)
	return items, strconv.FormatUint(rv, 10), nil
}

// listAll returns how long a caller takes to get all of its pods.
func (t *tenancy) listAll(ctx context.Context, c *client) (time.Duration, error) {
	paths := []string{myView + allPods}
	if c.server.source == "" {
		paths = nil
		for _, namespace := range t.own {
			paths = append(paths, podsIn(namespace))
		}
	}
	var pods atomic.Int64
	start := time.Now()
	err := inParallel(len(paths), 8, func(i int) error {
		items, _, err := c.listOf(ctx, paths[i])
		pods.Add(int64(items))
		return err
	})
	if want := int64(len(t.own) * podsPerNamespace); err == nil && pods.Load() != want {
		err = fmt.Errorf("listed %d pods, want %d", pods.Load(), want)
	}
	return time.Since(start), err
}

// listTimes are medians.
type listTimes struct {
	cold, warm, whileWritten time.Duration
	cpu                      time.Duration // of both servers, for one warm list
}

func (t *tenancy) timeLists(ctx context.Context, s *server) (times listTimes, _ error) {
	const rounds = 7
	clients, err := t.connectCrowd(ctx, s, rounds+1)
	if err != nil {
		return times, err
	}
	defer clients.close()
	medianOf := func(caller func(round int) *client) (time.Duration, error) {
		var took [rounds]time.Duration
		for i := range took {
			if took[i], err = t.listAll(ctx, caller(i)); err != nil {
				return 0, err
			}
			if err := sleep(ctx, 200*time.Millisecond); err != nil {
				return 0, err
			}
		}
		slices.Sort(took[:])
		return took[rounds/2], nil
	}
	known := func(int) *client { return clients[rounds] }
	if _, err := t.listAll(ctx, known(0)); err != nil {
		return times, err
	}
	if times.cold, err = medianOf(func(round int) *client { return clients[round] }); err != nil {
		return times, err
	}
	own, apiServer, err := t.cpuOfBothDuring(ctx, s, func() (err error) {
		times.warm, err = medianOf(known)
		return err
	})
	if err != nil {
		return times, err
	}
	if times.cpu = apiServer / rounds; s.source != "" {
		times.cpu += own / rounds
	}
	err = t.whileAnotherIsWritten(ctx, func(func() uint64) (err error) {
		times.whileWritten, err = medianOf(known)
		return err
	})
	return times, err
}

func (t *tenancy) compareLists(ctx context.Context, res *result) error {
	times, err := onEach(ctx, func(s *server) (listTimes, error) { return t.timeLists(ctx, s) },
		t.direct, t.gatewayTo(t.sandbox.Anonymous(), t.scenario+"-lists", "--warm=pods,namespaces"))
	if err != nil {
		return err
	}
	direct, gateway := times[0], times[1]
	res.add(
		versus(fmt.Sprintf("A caller with %d of %d namespaces lists its %d pods: time, with leases held", len(t.own), len(t.own)*ownShare, len(t.own)*podsPerNamespace),
			duration(direct.warm), duration(gateway.warm), figure{}, atLeast(5)),
		versus("the same: CPU of both servers", duration(direct.cpu), duration(gateway.cpu), figure{}, target{}),
		versus("the same, while another resource is written: time", duration(direct.whileWritten), duration(gateway.whileWritten), figure{}, atLeast(1)),
		versus("the same, for a new caller: time", duration(direct.cold), duration(gateway.cold), figure{}, atLeast(1)),
	)
	return nil
}
