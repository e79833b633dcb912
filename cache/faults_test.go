package cache_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kubefan/kubefan/cache"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

func TestFailedListOfANewFilterDeletesNothing(t *testing.T) {
	t.Parallel()
	for _, code := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		var attempts atomic.Int32
		o := startOperator(t, answering(func(url string) int {
			if strings.Contains(url, "red in") && attempts.Add(1) <= 2 {
				return code
			}
			return 0
		}))
		w, events := o.watch(o.scope("s"), &corev1.Secret{}, cache.Where(matching("red=1")))
		o.put("a", "red=1")
		o.put("b", "red=2")
		events.want("add a red=1")
		must(t, w.SetFilter(cache.Where(matching("red in (1,2)"))))
		events.want("list b red=2")
	}
}

func TestMoveIsNoDeletionWhenTheServerMayNotBeAsked(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{}, 1)
	o := startOperator(t, answering(func(url string) int {
		if strings.Contains(url, "resourceVersionMatch=Exact") {
			asked <- struct{}{}
			return http.StatusForbidden
		}
		return 0
	}))
	_, events := o.watch(o.scope("s"), &corev1.Secret{}, redOrRound)
	release := o.proxy.stall("labelSelector=round")
	o.put("mover", "red=1")
	o.put("mover", "round=1")
	<-asked
	o.put("marker", "red=1")
	events.want("add mover red=1", "add marker red=1")
	release()
	events.want("update mover round=1")
}

func TestNarrowWatchLeavesAWideOneThatKeepsFailing(t *testing.T) {
	t.Parallel()
	var broken atomic.Bool
	o := startOperator(t, answering(func(url string) int {
		if broken.Load() && strings.Contains(url, "/secrets") && !strings.Contains(url, "labelSelector") {
			return http.StatusInternalServerError
		}
		return 0
	}))
	o.watch(o.scope("wide"), &corev1.Secret{}, cache.Filter{})
	_, events := o.watch(o.scope("narrow"), &corev1.Secret{}, red)
	broken.Store(true)
	o.proxy.cut()
	o.put("a", "red=1")
	events.want("list a red=1")
}

// moveOntoALaggingInformer returns a scope that has heard of the Secret a, and has then moved
// onto a stalled informer that has not.
func moveOntoALaggingInformer(t *testing.T) (o *operator, scope *cache.Scope, events *recorder, release func()) {
	t.Helper()
	const wide = "labelSelector=red&"
	g := newGate(wide)
	o = startOperator(t, g.setup)
	scope = o.scope("narrow")
	_, events = o.watch(scope, &corev1.Secret{}, cache.Where(matching("red=1")))
	release = o.proxy.stall(wide)
	_, err := o.scope("wide").Watch(&corev1.Secret{}, red)
	must(t, err)
	<-g.reached
	o.put("a", "red=1")
	events.want("add a red=1")
	close(g.opened)
	o.wantInformers("typed Secret [namespace NS; labels red] for narrow,wide")
	return o, scope, events, release
}

func TestLaggingInformerRepeatsNothingAfterAMove(t *testing.T) {
	t.Parallel()
	o, _, events, release := moveOntoALaggingInformer(t)
	o.remove("a")
	release()
	events.want("delete a")
}

func TestLaggingInformersRelistLosesNoDeletionAfterAMove(t *testing.T) {
	t.Parallel()
	o, _, events, release := moveOntoALaggingInformer(t)
	o.remove("a")
	o.proxy.cut()
	release()
	events.want("delete a")
}

func TestLaggingInformerDoesNotHideDeleteAllOfAfterAMove(t *testing.T) {
	t.Parallel()
	o, scope, _, release := moveOntoALaggingInformer(t)
	defer release()
	must(t, scope.GetClient().DeleteAllOf(o.ctx(), &corev1.Secret{}, client.InNamespace(o.namespace)))
	o.wantList(scope.GetClient(), "", matching("red=1"))
}

func TestCatchUpFollowsAWatchThatMoves(t *testing.T) {
	t.Parallel()
	const narrow = "labelSelector=red=1"
	g, catchingUp, proceed := newGate(narrow), make(chan struct{}), make(chan struct{})
	var armed atomic.Bool
	o := startOperator(t, g.setup, answering(func(url string) int {
		switch {
		case strings.Contains(url, "labelSelector=red=2"): // keeps the wide informer in use
			return http.StatusServiceUnavailable
		case strings.HasSuffix(url, "labelSelector=red") && armed.Swap(false):
			close(catchingUp)
			<-proceed
		}
		return 0
	}))
	wide, _ := o.watch(o.scope("wide"), &corev1.Secret{}, red)
	moving, events := o.watch(o.scope("moving"), &corev1.Secret{}, cache.Where(matching("red=1")))
	o.watch(o.scope("staying"), &corev1.Secret{}, cache.Where(matching("red=2")))
	releaseNarrow := o.proxy.stall(narrow)
	wide.Stop()
	<-g.reached
	o.put("a", "red=1")
	events.want("add a red=1")

	releaseWide := o.proxy.stall("labelSelector=red&")
	o.put("b", "red=1")
	armed.Store(true)
	done := make(chan error, 1)
	ctx := o.ctx()
	go func() { done <- moving.Informer().(interface{ CatchUp(context.Context) error }).CatchUp(ctx) }()
	<-catchingUp
	close(g.opened)
	o.wantInformers("typed Secret [namespace NS; labels red] for staying", "typed Secret [namespace NS; labels red=1] for moving", "typed Secret [namespace NS; labels red=2] for staying")
	reads, _ := o.proxy.counts()
	close(proceed)
	releaseWide()

	// It goes on to compare the informer that now feeds the watch.
	eventually(t, func() error {
		select {
		case err := <-done:
			t.Fatalf("CatchUp returned %v before the handler had heard of b", err)
		default:
		}
		now, _ := o.proxy.counts()
		return same("compared", []bool{now > reads}, []bool{true})
	})
	releaseNarrow()
	must(t, <-done)
	held, err := events.held()
	must(t, errors.Join(err, same("objects", []int{len(held)}, []int{2})))
}

func TestOwnershipFormGetsObjectsWhoseTransformFails(t *testing.T) {
	t.Parallel()
	o := startOperator(t, withOptions(func(options *crcache.Options) {
		options.DefaultTransform = func(item any) (any, error) {
			if item.(client.Object).GetLabels()["bad"] != "" {
				return nil, errors.New("refused")
			}
			return item, nil
		}
	}))
	_, typed := o.watch(o.scope("s"), &corev1.Secret{}, cache.Filter{})
	selection, err := o.GetCache().(informers.Provider).InformerPool().Select(informers.Want{
		User: "gc", Kind: corev1.SchemeGroupVersion.WithKind("Secret"), Form: informers.Ownership,
		Terms: &informers.Terms{Namespaced: []informers.Term{{Filter: selector.NewFilter(o.namespace, nil, nil), Policy: &informers.Policy{}}}},
	})
	must(t, err)
	ownership := record(t, selection)
	o.wantInformers("typed Secret [namespace NS] for gc,s")

	o.put("a", "bad=1")
	o.put("b", "")
	o.put("b", "bad=1")
	o.remove("b")
	ownership.want("add a bad=1", "add b", "update b bad=1", "delete b")
	typed.want("add b", "delete b")
}
