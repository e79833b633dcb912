package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	crcache "sigs.k8s.io/controller-runtime/pkg/cache"
	crclient "sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/kubefan/kubefan/bulk"
	"github.com/kubefan/kubefan/cache"
)

const referencesNamespace = "cache-references"

// cacheReferences measures an operator whose ConfigMaps each refer to the Secret of the same name.
// It has a cluster of its own, since deleting the Secrets would take longer than all the rest.
func cacheReferences(ctx context.Context, r *rig) (res result, err error) {
	secrets, referenced := r.scaled(10000), r.scaled(400)
	if _, err := r.fillNamespace(ctx, referencesNamespace, secrets, heapSecretBytes, func(int) map[string]string { return nil }); err != nil {
		return res, err
	}
	err = inParallel(referenced, 8, func(i int) error {
		_, err := r.admin.CoreV1().ConfigMaps(referencesNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: secretName(i)}}, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return res, err
	}

	measure := func(config *rest.Config, options ctrl.Options, add addReferrers) referencesCost {
		var cost referencesCost
		if err == nil {
			cost, err = measureReferences(ctx, config, options, add, referenced)
		}
		return cost
	}
	liveGets := ctrl.Options{Client: crclient.Options{Cache: &crclient.CacheOptions{DisableFor: []crclient.Object{&corev1.Secret{}}}}}
	// The smallest goes first, so that none gains from a predecessor that is freed late.
	metadata := measure(r.sandbox.Admin(), liveGets, addWithMetadataWatch)
	ours := measure(r.sandbox.Admin(), withKubefanCache(ctrl.Options{}), addWithReferences)
	stock := measure(r.sandbox.Admin(), ctrl.Options{}, addWithFullWatch)
	if err != nil {
		return res, err
	}

	var streams atomic.Int64
	multiplexed, err := on(ctx, r.gateway(), func(s *server) (referencesCost, error) {
		network, err := rest.TransportFor(&rest.Config{TLSClientConfig: s.tls})
		if err != nil {
			return referencesCost{}, err
		}
		isStream := func(r *http.Request) bool { return r.URL.Query().Has("watch") || r.Header.Get("Upgrade") != "" }
		config := &rest.Config{Host: "https://" + s.address, BearerToken: r.sandbox.Admin().BearerToken, QPS: -1, Transport: &countingTransport{network, isStream, &streams}}
		return measureReferences(ctx, bulk.Multiplex(config), withKubefanCache(ctrl.Options{}), addWithReferences, referenced)
	})
	if err != nil {
		return res, err
	}

	res.add(
		versus(fmt.Sprintf("%d referenced among %d Secrets of 32 KiB: heap and stacks", referenced, secrets), size(stock.memory), size(ours.memory), figure{}, atLeast(10)),
		versus("if the stock cache watches metadata and gets live", size(metadata.memory), size(ours.memory), figure{}, target{}),
		absolute(fmt.Sprintf("requests in %d reconciles, beside live gets", referenced), count(metadata.requests), count(ours.requests), atMost(0), ""),
		versus("with bulk.Multiplex and a gateway: heap and stacks", size(stock.memory), size(multiplexed.memory), figure{}, target{}),
		absolute("with bulk.Multiplex and a gateway: sockets and plain watches", figure{}, count(float64(streams.Load())), atMost(1), ""),
	)
	res.note("%s The memory is that of the whole manager, and the referenced Secrets' data is %s of it.", stockColumn, size(float64(referenced*heapSecretBytes)))
	res.note("Requests are counted in a round of reconciles after the cache has filled.")
	return res, nil
}

// A referrerReconciler reconciles a ConfigMap by reading the Secret of the same name.
type referrerReconciler struct {
	client crclient.Reader
	read   atomic.Int64
}

func (r *referrerReconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	var secret corev1.Secret
	if err := r.client.Get(ctx, request.NamespacedName, &secret); err != nil {
		return ctrl.Result{}, err
	}
	if got := len(secret.Data["value"]); got != heapSecretBytes {
		return ctrl.Result{}, fmt.Errorf("%s has %d bytes", request, got)
	}
	r.read.Add(1)
	return ctrl.Result{}, nil
}

// An addReferrers adds a controller of ConfigMaps to a manager, and gives its reconciler a client.
type addReferrers func(ctrl.Manager, *referrerReconciler) error

func addWithReferences(mgr ctrl.Manager, r *referrerReconciler) error {
	scope, err := cache.NewScope(mgr, cache.ScopeOptions{Name: "references"})
	if err != nil {
		return err
	}
	r.client = scope.GetClient()
	sameName := cache.ByName(func(m *corev1.ConfigMap) []string { return []string{m.Name} })
	return cache.ControllerManagedBy(scope).For(&corev1.ConfigMap{}).References(&corev1.Secret{}, sameName).Complete(r)
}

// The stock controllers ignore the Secrets' events, which spares them an index and changes no figure
// in kubefan's favour.
func addWithFullWatch(mgr ctrl.Manager, r *referrerReconciler) error {
	r.client = mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).Watches(&corev1.Secret{}, handler.Funcs{}).Complete(r)
}

func addWithMetadataWatch(mgr ctrl.Manager, r *referrerReconciler) error {
	r.client = mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).For(&corev1.ConfigMap{}).WatchesMetadata(&corev1.Secret{}, handler.Funcs{}).Complete(r)
}

type referencesCost struct{ memory, requests float64 }

// A countingTransport counts the requests that picks accepts.
type countingTransport struct {
	http.RoundTripper
	picks    func(*http.Request) bool
	requests *atomic.Int64
}

func (t *countingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.picks(r) {
		t.requests.Add(1)
	}
	return t.RoundTripper.RoundTrip(r)
}

// measureReferences runs a manager until it has reconciled every referrer, reconciles each once more,
// and returns what that took.
func measureReferences(ctx context.Context, config *rest.Config, options ctrl.Options, add addReferrers, referrers int) (cost referencesCost, err error) {
	var requests atomic.Int64
	isRead := func(r *http.Request) bool {
		return strings.Contains(r.URL.Path, "/secrets") && !r.URL.Query().Has("watch")
	}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return &countingTransport{next, isRead, &requests} })
	options.Cache.DefaultNamespaces = map[string]crcache.Config{referencesNamespace: {}}
	before, reader := heapAndStacks(), &referrerReconciler{}
	stop, err := startManager(ctx, config, options, func(mgr ctrl.Manager) error { return add(mgr, reader) })
	if err != nil {
		return cost, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	err = wait.PollUntilContextCancel(ctx, 20*time.Millisecond, true, func(context.Context) (bool, error) {
		return reader.read.Load() >= int64(referrers), nil
	})

	for range 2 { // the first round only makes sure that every Secret has arrived
		requests.Store(0)
		for i := 0; i < referrers && err == nil; i++ {
			_, err = reader.Reconcile(ctx, ctrl.Request{NamespacedName: crclient.ObjectKey{Namespace: referencesNamespace, Name: secretName(i)}})
		}
	}
	return referencesCost{heapAndStacks() - before, float64(requests.Load())}, err
}

func heapAndStacks() float64 {
	heap := ownHeap()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return heap + float64(stats.StackInuse)
}
