package cache_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsv1apply "k8s.io/client-go/applyconfigurations/apps/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

// wantCurrent fails unless a reader's Get and List of one object agree with the server.
func (o *operator) wantCurrent(reader client.Reader, object client.Object, list client.ObjectList, options ...client.ListOption) {
	o.t.Helper()
	var states [2][]string
	for i, r := range []client.Reader{reader, admin} {
		got := object.DeepCopyObject().(client.Object)
		must(o.t, r.List(o.ctx(), list, append(options, client.InNamespace(o.namespace))...))
		states[i] = describeItems(list, versioned)
		if err := r.Get(o.ctx(), client.ObjectKeyFromObject(object), got); !apierrors.IsNotFound(err) {
			must(o.t, err)
			states[i] = append(states[i], versioned(got))
		}
	}
	must(o.t, same("the list, and then the object", states[0], states[1]))
}

func TestEveryKindOfWriteIsReadAtOnce(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined)
	c, ctx := o.GetClient(), o.ctx()
	scope := o.scope("s")
	_, events := o.watch(scope, &corev1.Secret{}, redOrRound)
	must(t, o.GetCache().List(ctx, &metav1.PartialObjectMetadataList{TypeMeta: secretMetadata().TypeMeta}))
	release := o.proxy.stall("/secrets")

	s, metadata := secret(o.namespace, "a", "red=1"), secretMetadata()
	metadata.Namespace, metadata.Name = o.namespace, "a"
	applied := corev1apply.Secret("a", o.namespace).WithLabels(map[string]string{"round": "5"}).WithStringData(map[string]string{"k": "v"})
	for _, write := range []func() error{
		func() error { return c.Create(ctx, s) },
		func() error { s.Labels = map[string]string{"round": "2"}; return scope.GetClient().Update(ctx, s) },
		func() error { return c.Patch(ctx, s, mergePatch(`{"metadata":{"labels":{"round":null}}}`)) },
		func() error { return c.Patch(ctx, metadata, mergePatch(`{"metadata":{"labels":{"round":"4"}}}`)) },
		func() error { return c.Apply(ctx, applied, client.FieldOwner("test"), client.ForceOwnership) },
		func() error { return c.Delete(ctx, s) },
		func() error {
			s = secret(o.namespace, "a", "round=7")
			s.Finalizers = []string{"example.com/f"}
			return c.Create(ctx, s)
		},
		func() error { return c.Delete(ctx, s) },
		func() error { return c.Patch(ctx, s, mergePatch(`{"metadata":{"finalizers":null}}`)) },
	} {
		must(t, write())
		o.wantCurrent(scope.GetClient(), s, &corev1.SecretList{}, matching("red"))
		o.wantCurrent(scope.GetClient(), s, &corev1.SecretList{}, matching("round"))
		o.wantCurrent(c, metadata, &metav1.PartialObjectMetadataList{TypeMeta: secretMetadata().TypeMeta})
	}
	if string(applied.Data["k"]) != "v" {
		t.Errorf("Apply did not return the stored object: %+v", applied)
	}

	// Handlers hear nothing but the watch.
	events.want()
	release()
	o.put("last", "red=1,round=1")
	events.wantHeld(1)
}

func TestSubresourceWritesAreReadAtOnce(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined)
	c, ctx := o.GetClient(), o.ctx()
	must(t, c.List(ctx, &appsv1.ReplicaSetList{}))
	defer o.proxy.stall("/replicasets")()

	app := map[string]string{"app": "a"}
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "a"},
		Spec: appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: app}, Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: app},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}},
		}},
	}
	for _, write := range []func() error{
		func() error { return c.Create(ctx, set) },
		func() error { set.Status.Replicas = 1; return c.Status().Update(ctx, set) },
		func() error { return c.Status().Patch(ctx, set, mergePatch(`{"status":{"replicas":2}}`)) },
		func() error {
			status := appsv1apply.ReplicaSet("a", o.namespace).WithStatus(appsv1apply.ReplicaSetStatus().WithReplicas(3))
			return c.Status().Apply(ctx, status, client.FieldOwner("test"), client.ForceOwnership)
		},
		func() error {
			return c.SubResource("scale").Update(ctx, set, client.WithSubResourceBody(&autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 4}}))
		},
	} {
		must(t, write())
		o.wantCurrent(c, set, &appsv1.ReplicaSetList{})
	}
}

func TestWriteThatNoInformerHoldsCostsNothing(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scope("s")
	c := scope.GetClient()
	o.put("a", "red=1")
	o.watch(scope, &corev1.Secret{}, red)
	defer o.proxy.stall("/secrets")()

	must(t, c.Create(o.ctx(), secret(o.namespace, "outside", "")))
	must(t, c.Apply(o.ctx(), corev1apply.Secret("applied", o.namespace), client.FieldOwner("test")))
	must(t, c.Create(o.ctx(), secret(o.namespace, "dry", "red=1"), client.DryRunAll))
	must(t, client.NewDryRunClient(c).Update(o.ctx(), secret(o.namespace, "a", "")))
	must(t, c.Delete(o.ctx(), secret(o.namespace, "a", ""), client.DryRunAll))
	must(t, c.Create(o.ctx(), secret(o.namespace, "waived", "red=1"), client.DisableReadYourWritesConsistency))
	must(t, c.Create(o.ctx(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: o.namespace, Name: "unwatched"}}))
	o.fromMemory(func() { o.wantList(c, "a", matching("red")) })

	must(t, c.Delete(o.ctx(), secret(o.namespace, "outside", "")))
	o.wantList(c, "a", matching("red"))
	o.wantInformers("typed Secret [namespace NS; labels red] for s")
}

func TestWriteInASlowNamespaceIsReadAfterAFastOneHasPassedIt(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	slow := newNamespace(t, nil)
	scope := o.scopeWith(cache.ScopeOptions{Name: "s", Namespaces: []string{o.namespace, slow}})
	c := scope.GetClient()
	must(t, scope.GetFieldIndexer().IndexField(o.ctx(), &corev1.Secret{}, "size", byLabel("size")))
	_, events := o.watch(scope, &corev1.Secret{}, cache.Filter{})
	defer o.proxy.stall(slow)()

	must(t, c.Create(o.ctx(), secret(slow, "slow", "size=big")))
	must(t, c.Create(o.ctx(), secret(o.namespace, "fast", "size=big")))
	events.want("add fast size=big")
	o.wantList(c, "fast slow", client.MatchingFields{"size": "big"})
	must(t, c.Update(o.ctx(), secret(slow, "slow", "size=small")))
	o.wantList(c, "fast", client.MatchingFields{"size": "big"})

	// A watch that begins after the write sees it too, though it shares the stalled informer.
	late := o.scopeWith(cache.ScopeOptions{Name: "late", Namespaces: []string{slow}})
	o.watch(late, &corev1.Secret{}, cache.Filter{})
	o.wantList(late.GetClient(), "slow")
}

func TestWriteThatCannotBeSentLeavesReadsAlone(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	scope := o.scopeWith(cache.ScopeOptions{Name: "s"})
	mine := client.HasLabels{o.namespace}
	o.put("a", o.namespace+"=1")
	o.watch(scope, &corev1.Secret{}, cache.Where(mine))
	for _, namespace := range []string{"", "a/b"} {
		if scope.GetClient().Create(o.ctx(), secret(namespace, "a", "")) == nil {
			t.Fatalf("created a Secret in %q", namespace)
		}
	}
	o.fromMemory(func() { o.wantList(scope.GetClient(), "a", mine) })
}

func TestWriteWithNoAnswerIsLookedUp(t *testing.T) {
	t.Parallel()
	errLost := errors.New("the answer was lost")
	o := startOperator(t, confined, func(_ string, config *rest.Config, _ *manager.Options) {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return proxy.RoundTripperFunc(func(r *http.Request) (*http.Response, error) {
				response, err := next.RoundTrip(r)
				if err == nil && r.Method == http.MethodPost {
					return nil, errors.Join(errLost, response.Body.Close())
				}
				return response, err
			})
		})
	})
	c := o.GetClient()
	o.wantList(c, "")
	defer o.proxy.stall("/secrets")()
	if err := c.Create(o.ctx(), secret(o.namespace, "a", "")); !errors.Is(err, errLost) {
		t.Fatalf("got %v", err)
	}
	o.wantList(c, "a")
}

func TestReadYourWritesHoldsForAnyNumberOfWrites(t *testing.T) {
	t.Parallel()
	const many = 750 // more than a small informer, and than client-go's mutation cache, holds
	var probes, scans atomic.Int32
	var refuseProbes atomic.Bool
	o := startOperator(t, answering(func(url string) int {
		if strings.Contains(url, "kubefan-barrier") && !strings.Contains(url, "/namespaces/") {
			scans.Add(1)
		}
		if strings.Contains(url, "timeoutSeconds=3&") && refuseProbes.Load() {
			probes.Add(1)
			return http.StatusOK // and no bookmark
		}
		return 0
	}))
	scope := o.scopeWith(cache.ScopeOptions{Name: "s"})
	o.watch(scope, &corev1.Secret{}, cache.Where(client.HasLabels{"tenth"}))
	c, ctx := scope.GetClient(), o.ctx()
	each := func(n int, write func(*corev1.Secret) error) {
		var group errgroup.Group
		group.SetLimit(8)
		for i := range n {
			group.Go(func() error { return write(secret(o.namespace, fmt.Sprint("s", i), fmt.Sprint("tenth=", i%10))) })
		}
		must(t, group.Wait())
	}
	wantCount := func(want int) {
		t.Helper()
		list := &corev1.SecretList{}
		must(t, c.List(ctx, list, client.HasLabels{"tenth"}))
		must(t, same("objects", []int{len(list.Items)}, []int{want}))
	}

	release := o.proxy.stall("/secrets")
	each(many, func(s *corev1.Secret) error { return c.Create(ctx, s) })
	o.fromMemory(func() { wantCount(many) })
	release()
	each(100, func(s *corev1.Secret) error { return c.Delete(ctx, s) })
	wantCount(many - 100)
	for tenth := range 3 { // large, large with no bookmarks, small
		refuseProbes.Store(tenth == 1)
		must(t, c.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace(o.namespace), client.MatchingLabels{"tenth": fmt.Sprint(tenth)}))
		wantCount((many - 100) / 10 * (9 - tenth))
	}
	if probes.Load() > 1 || scans.Load() > 0 {
		t.Errorf("%d probes got no bookmark, and %d barriers had the server scan every namespace", probes.Load(), scans.Load())
	}
}

func TestObjectCreatedAndDeletedDuringAStallIsNotRead(t *testing.T) {
	t.Parallel()
	o := startOperator(t, confined)
	c := o.GetClient()
	o.wantList(c, "")
	defer o.proxy.stall("/secrets")()
	must(t, c.Create(o.ctx(), secret(o.namespace, "a", "")))
	must(t, c.DeleteAllOf(o.ctx(), &corev1.Secret{}, client.InNamespace(o.namespace)))
	wantNotFound(t, c.Get(o.ctx(), o.key("a"), &corev1.Secret{}))
}
