package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	crclient "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/kubefan/kubefan/cache"
)

const sharingNamespace = "cache-sharing"

// A tally is a controller that notes which Secrets it is asked to reconcile.
type tally struct {
	name     string
	selector labels.Selector
	want     sets.Set[string]

	mu  sync.Mutex
	got sets.Set[string]
}

func (t *tally) Reconcile(_ context.Context, request ctrl.Request) (ctrl.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.got.Insert(request.Name)
	return ctrl.Result{}, nil
}

func (t *tally) complete(context.Context) (bool, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.want.IsSuperset(t.got) {
		return false, fmt.Errorf("it reconciled %v, outside its filter", sets.List(t.got.Difference(t.want)))
	}
	return t.got.Equal(t.want), nil
}

// cacheSharing starts a controller for each tenant, and last one for all tenants.
func cacheSharing(ctx context.Context, r *rig) (res result, err error) {
	const tenants, secrets = 19, 200
	labelsOf := func(i int) map[string]string {
		if tenant := i % (tenants + 1); tenant < tenants {
			return map[string]string{"tenant": fmt.Sprint(tenant)}
		}
		return nil
	}
	empty, err := r.fillNamespace(ctx, sharingNamespace, secrets, 64, labelsOf)
	if err != nil {
		return res, err
	}
	defer func() { err = errors.Join(err, empty()) }()

	everyTenant, err := labels.Parse("tenant")
	if err != nil {
		return res, err
	}
	newTallies := func() []*tally {
		tallies := make([]*tally, tenants+1)
		for n := range tallies {
			filter := everyTenant
			if n < tenants {
				filter = labels.SelectorFromSet(labels.Set{"tenant": fmt.Sprint(n)})
			}
			t := &tally{name: fmt.Sprint("controller-", n), selector: filter, want: sets.New[string](), got: sets.New[string]()}
			for i := range secrets {
				if t.selector.Matches(labels.Set(labelsOf(i))) {
					t.want.Insert(secretName(i))
				}
			}
			tallies[n] = t
		}
		return tallies
	}
	stock, err := r.watchesOpened(ctx, ctrl.Options{}, newTallies(), addWithOwnCache)
	if err != nil {
		return res, fmt.Errorf("the stock cache: %w", err)
	}
	ours, err := r.watchesOpened(ctx, withKubefanCache(ctrl.Options{}), newTallies(), addWithOwnScope)
	if err != nil {
		return res, fmt.Errorf("kubefan's cache: %w", err)
	}

	res.add(absolute(fmt.Sprintf("%d controllers whose filters one covers: watches opened", tenants+1), count(stock), count(ours), atMost(1), ""))
	res.note("%s It takes one cache for each filter; predicates on one wide cache would also open one watch.", stockColumn)
	res.note("kube-apiserver counts the watches, with any that were closed again. The widest filter is declared last.")
	return res, nil
}

func addWithOwnScope(mgr ctrl.Manager, t *tally) error {
	scope, err := cache.NewScope(mgr, cache.ScopeOptions{Name: t.name, Namespaces: []string{sharingNamespace}})
	if err != nil {
		return err
	}
	return cache.ControllerManagedBy(scope).Named(t.name).
		For(&corev1.Secret{}).Where(crclient.MatchingLabelsSelector{Selector: t.selector}).
		Complete(t)
}

func addWithOwnCache(mgr ctrl.Manager, t *tally) error {
	own, err := crcache.New(mgr.GetConfig(), crcache.Options{
		HTTPClient:           mgr.GetHTTPClient(),
		Mapper:               mgr.GetRESTMapper(),
		DefaultNamespaces:    map[string]crcache.Config{sharingNamespace: {}},
		DefaultLabelSelector: t.selector,
	})
	if err != nil {
		return err
	}
	if err := mgr.Add(own); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).Named(t.name).
		WatchesRawSource(source.Kind[crclient.Object](own, &corev1.Secret{}, &handler.EnqueueRequestForObject{})).
		Complete(t)
}

// watchesOpened returns how many watches a manager opens until each controller has reconciled its Secrets.
func (r *rig) watchesOpened(ctx context.Context, options ctrl.Options, tallies []*tally, add func(ctrl.Manager, *tally) error) (_ float64, err error) {
	before, err := r.endedSecretWatches(ctx)
	if err != nil {
		return 0, err
	}
	stop, err := startManager(ctx, r.sandbox.Admin(), options, func(mgr ctrl.Manager) (err error) {
		for _, t := range tallies {
			err = errors.Join(err, add(mgr, t))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	for _, t := range tallies {
		if err := wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, t.complete); err != nil {
			return 0, errors.Join(fmt.Errorf("the controller of %q: %w", t.selector, err), stop())
		}
	}
	if err := stop(); err != nil {
		return 0, err
	}
	after, err := r.endedSecretWatches(ctx)
	if err == nil && after == before {
		err = errors.New("kube-apiserver counted no watch")
	}
	return after - before, err
}

// endedSecretWatches waits until no Secrets are watched in a namespace, and returns how many
// such watches there have been. kube-apiserver's own watch is of all namespaces.
func (r *rig) endedSecretWatches(ctx context.Context) (float64, error) {
	server, series := r.apiServer(), model.LabelSet{"resource": "secrets", "verb": "WATCH", "scope": "namespace"}
	err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		open, err := server.metric(ctx, "apiserver_longrunning_requests", series)
		return open == 0, err
	})
	if err != nil {
		return 0, fmt.Errorf("waiting for the watches of Secrets to end: %w", err)
	}
	return server.metric(ctx, "apiserver_request_total", series)
}
