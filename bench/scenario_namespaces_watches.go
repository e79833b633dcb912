package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/prometheus/common/model"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

// updateOwnPod changes the first pod of one of the callers' namespaces.
func (t *tenancy) updateOwnPod(ctx context.Context, i int) (uint64, error) {
	return t.updatePodIn(ctx, t.own[i], i*ownShare*podsPerNamespace)
}

// watchFrom opens a watch as a reflector does after a list.
func (c *client) watchFrom(ctx context.Context, path, version string) (*stream, error) {
	response, err := c.read(ctx, path, clientDefaults, url.Values{"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {version}})
	if err != nil {
		return nil, err
	}
	return streamOf(response.Body), nil
}

func (c *client) listAndWatch(ctx context.Context, path string) (*stream, error) {
	_, version, err := c.listOf(ctx, path)
	if err != nil {
		return nil, err
	}
	return c.watchFrom(ctx, path, version)
}

// costOfUpdates returns the CPU that a server and kube-apiserver take for an update which reaches
// each of so many callers once, on one of the streams.
func (t *tenancy) costOfUpdates(ctx context.Context, s *server, callers int, streams []*stream) (own, apiServer time.Duration, _ error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	a := &audience{}
	for _, open := range streams {
		go func() {
			_, err := open.next(watch.Modified)
			for ; err == nil; _, err = open.next(watch.Modified) {
				a.received.Add(1)
			}
			fail(err)
		}()
	}
	deliver := func(n int) error {
		a.received.Store(0)
		_, err := updateSteadily(ctx, t.updateOwnPod, n, len(t.own))
		return errors.Join(err, a.await(ctx, int64(n*callers)), context.Cause(ctx))
	}
	if err := errors.Join(deliver(updatesPerSecond), s.collectGarbage(ctx)); err != nil {
		return 0, 0, err
	}
	const updates = 5 * updatesPerSecond
	own, apiServer, err := t.cpuOfBothDuring(ctx, s, func() error { return deliver(updates) })
	return own / updates, apiServer / updates, err
}

// costOfDirectWatches has each caller watch each of its namespaces on kube-apiserver.
func (t *tenancy) costOfDirectWatches(ctx context.Context, tokens []string) (time.Duration, error) {
	s := t.apiServer()
	var connections []string
	for _, token := range tokens {
		connections = append(connections, slices.Repeat([]string{token}, connectionsFor(len(t.own)))...)
	}
	clients, err := s.connectAll(ctx, connections)
	if err != nil {
		return 0, err
	}
	defer clients.close()
	_, version, err := clients[0].listOf(ctx, podsIn(t.own[0]))
	if err != nil {
		return 0, err
	}
	streams := make([]*stream, len(tokens)*len(t.own))
	err = clients.open(len(streams), func(c *client, i int) (err error) {
		streams[i], err = c.watchFrom(ctx, podsIn(t.own[i%len(t.own)]), version)
		return err
	})
	if err != nil {
		return 0, err
	}
	cpu, _, err := t.costOfUpdates(ctx, s, len(tokens), streams)
	return cpu, err
}

// viewWatches is what the callers' watches of their views cost.
type viewWatches struct {
	cpu, apiServerCPU   time.Duration // for an update
	addedUpstream       float64       // watches
	heap, heapWhenEmpty float64       // of one watch: of pods, and of a resource with no objects
	changes             []shareChange
}

func (t *tenancy) measureViewWatches(ctx context.Context, s *server, tokens []string) (cost viewWatches, _ error) {
	clients, err := s.connectAll(ctx, tokens)
	if err != nil {
		return cost, err
	}
	defer clients.close()
	upstreamWatches := func() (float64, error) {
		return t.apiServer().metric(ctx, "apiserver_longrunning_requests", model.LabelSet{"verb": "WATCH", "resource": "pods"})
	}
	streams := make([]*stream, len(clients))
	// watchAll has the callers from first to end list and watch, and returns what that adds to the heap for each.
	watchAll := func(path string, first, end int) (float64, error) {
		_, _, listErr := clients[0].listOf(ctx, path) // which leaves it compressed in the gateway
		before, beforeErr := s.liveHeap(ctx)
		err := inParallel(end-first, 4, func(i int) (err error) {
			streams[first+i], err = clients[first+i].listAndWatch(ctx, path)
			return err
		})
		after, afterErr := s.liveHeap(ctx)
		return (after - before) / float64(end-first), errors.Join(listErr, beforeErr, err, afterErr)
	}

	before, beforeErr := upstreamWatches()
	sample := (len(clients) + 4) / 5
	if _, err = watchAll(myView+allPods, sample, len(clients)); err != nil {
		return cost, err
	}
	if cost.heapWhenEmpty, err = watchAll(myView+"/api/v1/configmaps", 0, sample); err != nil {
		return cost, err
	}
	cost.heap, err = watchAll(myView+allPods, 0, sample)
	after, afterErr := upstreamWatches()
	if err := errors.Join(beforeErr, err, afterErr); err != nil {
		return cost, err
	}
	cost.addedUpstream = after - before
	if cost.cpu, cost.apiServerCPU, err = t.costOfUpdates(ctx, s, len(clients), streams); err != nil {
		return cost, err
	}
	cost.changes, err = t.changeShare(ctx, s)
	return cost, err
}

// A shareChange is what it took for a change to a grant or a label to reach a watch.
type shareChange struct {
	what    string
	took    time.Duration
	reviews float64
}

// changeShare brings one namespace into a further caller's view and out again, while the others watch theirs.
func (t *tenancy) changeShare(ctx context.Context, s *server) (changes []shareChange, _ error) {
	const account = "newcomer"
	namespace, who := tenantNamespace(1), rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: callerNamespace, Name: account}
	config, err := t.sandbox.ServiceAccount(ctx, callerNamespace, account)
	if err != nil {
		return nil, err
	}
	meta := metav1.ObjectMeta{Name: account}
	_, roleErr := t.admin.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{
		ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: readVerbs}},
	}, metav1.CreateOptions{})
	_, err = t.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, Subjects: []rbacv1.Subject{who}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: account},
	}, metav1.CreateOptions{})
	if err := errors.Join(roleErr, err, sleep(ctx, settleTime)); err != nil {
		return nil, err
	}
	c, err := s.connect(ctx, config.BearerToken)
	if err != nil {
		return nil, err
	}
	defer c.close()
	open, err := c.listAndWatch(ctx, teamView+allPods)
	if err != nil {
		return nil, err
	}

	label := func(value string) func() error {
		return func() error {
			patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, teamLabel, value)
			_, err := t.admin.CoreV1().Namespaces().Patch(ctx, namespace, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		}
	}
	for _, step := range []struct {
		what   string
		change func() error
		event  watch.EventType
	}{
		{"a grant", func() error { return t.letRead(ctx, namespace, who) }, watch.Added},
		{"a label that is taken off", label("false"), watch.Deleted},
		{"a label that is put on", label("true"), watch.Added},
		{"a revocation", func() error {
			return t.admin.RbacV1().RoleBindings(namespace).Delete(ctx, tenantRole, metav1.DeleteOptions{})
		}, watch.Deleted},
	} {
		measured := shareChange{what: step.what}
		measured.reviews, err = t.reviewsDuring(ctx, func() error {
			start := time.Now()
			err := step.change()
			if err == nil {
				_, err = open.next(step.event)
			}
			measured.took = time.Since(start)
			return errors.Join(err, sleep(ctx, 1500*time.Millisecond)) // for the reviews that are repeated after a second
		})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", step.what, err)
		}
		changes = append(changes, measured)
	}
	return changes, nil
}

func (t *tenancy) compareWatches(ctx context.Context, res *result) error {
	tokens, err := t.callers(ctx, t.scaled(100))
	if err != nil {
		return err
	}
	writes, _, err := t.costOfUpdates(ctx, t.apiServer(), 0, nil)
	if err != nil {
		return err
	}
	gateway, err := on(ctx, t.gateway("--warm=pods,configmaps,namespaces"), func(s *server) (viewWatches, error) { return t.measureViewWatches(ctx, s, tokens) })
	if err != nil {
		return err
	}
	direct, err := t.costOfDirectWatches(ctx, tokens)
	if err != nil {
		return err
	}

	slowest := slices.MaxFunc(gateway.changes, func(a, b shareChange) int { return cmp.Compare(a.took, b.took) })
	res.add(
		absolute(fmt.Sprintf("%d such callers watch: watches added upstream", len(tokens)), count(float64(len(tokens)*len(t.own))), count(gateway.addedUpstream), atMost(0), ""),
		versus("the same: CPU of both servers per update", duration(direct-writes), duration(gateway.cpu+max(gateway.apiServerCPU-writes, 0)), figure{}, atLeast(10)),
		absolute("A grant or a label changes: longest time to its event", figure{}, duration(slowest.took), atMost(2), " s"),
		relative("Heap of one such watch with its leases, as a multiple of one with no objects", size(gateway.heap), size(gateway.heapWhenEmpty), atMost(1.2)),
	)
	res.note("The writes alone cost kube-apiserver %s each, which is subtracted on both sides. kubefan itself took %s for each.", duration(writes), duration(gateway.cpu))
	for _, change := range gateway.changes {
		res.note("For %s: %s, and %.0f reviews.", change.what, duration(change.took), change.reviews)
	}
	return nil
}
