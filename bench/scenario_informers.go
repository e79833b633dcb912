package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// A storm is what it cost to start many informers at once.
type storm struct {
	serverCPU    time.Duration // of the server that they were pointed at
	apiServerCPU time.Duration
	took         time.Duration
	retries      int64
}

// informerStorm starts stock client-go informers, each with its own account and
// connection. The gateway is cold, so kube-apiserver also pays for filling the
// mirror and for reviewing every caller.
func informerStorm(ctx context.Context, r *rig) (res result, err error) {
	informers, pods := r.scaled(200), r.scaled(1000)
	if err := r.setPods(ctx, pods); err != nil {
		return res, err
	}
	tokens, err := r.callers(ctx, informers)
	if err != nil {
		return res, err
	}
	storms, err := onEach(ctx, func(s *server) (storm, error) { return measureStorm(ctx, r, s, tokens, pods) }, r.direct, r.gateway())
	if err != nil {
		return res, err
	}
	direct, gateway := storms[0], storms[1]
	background, err := r.costOfOtherWrites(ctx)
	if err != nil {
		return res, err
	}
	busy, err := onEach(ctx, func(s *server) (cost storm, _ error) {
		err := r.whileAnotherIsWritten(ctx, func(func() uint64) (err error) {
			cost, err = measureStorm(ctx, r, s, tokens, pods)
			return err
		})
		cost.apiServerCPU -= time.Duration(background * float64(cost.took))
		return cost, err
	}, r.direct, r.gateway())
	if err != nil {
		return res, err
	}

	res.add(
		versus(fmt.Sprintf("%d informers start on %d pods: kube-apiserver's CPU", informers, pods),
			duration(direct.apiServerCPU), duration(gateway.apiServerCPU), figure{}, atLeast(20)),
		versus("CPU of both servers together", duration(direct.apiServerCPU), duration(gateway.apiServerCPU+gateway.serverCPU), figure{}, atLeast(15)),
		versus("time until all have synced", duration(direct.took), duration(gateway.took), figure{}, target{}),
	)
	res.add(versus("CPU of both servers while another resource is written", duration(busy[0].apiServerCPU), duration(busy[1].apiServerCPU+busy[1].serverCPU), figure{}, atLeast(15)))
	res.note("In the last row, what the other writes and idling cost kube-apiserver is subtracted, and %s is kubefan's.", duration(busy[1].serverCPU))
	res.note("Otherwise nothing is subtracted: kube-apiserver's CPU includes its idling until the last informer has synced.")
	res.note("Requests refused with 429 and retried: %d direct, %d through kubefan.", direct.retries, gateway.retries)
	return res, nil
}

func measureStorm(ctx context.Context, r *rig, s *server, tokens []string, pods int) (cost storm, err error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	var retries atomic.Int64
	stores, controllers := make([]cache.Store, len(tokens)), make([]cache.Controller, len(tokens))
	for i, token := range tokens {
		check := func(next http.RoundTripper) http.RoundTripper { return streamingOnly{next, s, &retries, fail} }
		if stores[i], controllers[i], err = newInformer(s, token, check); err != nil {
			return cost, err
		}
	}
	start := func() error {
		defer func(began time.Time) { cost.took = time.Since(began) }(time.Now())
		for _, controller := range controllers {
			running.Go(func() { controller.RunWithContext(ctx) })
		}
		for i, controller := range controllers {
			synced := func(context.Context) (bool, error) { return controller.HasSynced(), nil }
			if wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, synced) != nil {
				return context.Cause(ctx)
			}
			if got := len(stores[i].ListKeys()); got != pods {
				return fmt.Errorf("informer %d has %d pods, want %d", i, got, pods)
			}
		}
		return nil
	}

	if err := r.apiServer().collectGarbage(ctx); err != nil {
		return cost, err
	}
	cost.serverCPU, cost.apiServerCPU, err = r.cpuOfBothDuring(ctx, s, start)
	cost.retries = retries.Load()
	return cost, err
}

// newInformer keeps client-go's defaults: a streaming list with no
// resourceVersion, in protobuf, with gzip accepted.
func newInformer(s *server, token string, wrap func(http.RoundTripper) http.RoundTripper) (cache.Store, cache.Controller, error) {
	pods, err := corev1client.NewForConfig(&rest.Config{
		Host:            "https://" + s.address,
		TLSClientConfig: s.tls,
		BearerToken:     token,
		ContentConfig:   rest.ContentConfig{ContentType: string(protobufEncoding)},
		WrapTransport:   wrap,
		// client-go shares connections among clients, unless they have a proxy function.
		Proxy: http.ProxyURL(nil),
	})
	if err != nil {
		return nil, nil, err
	}
	store, controller := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(pods.RESTClient(), "pods", podNamespace, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{},
		// Whole pods in every store would take gigabytes.
		Transform: func(object any) (any, error) {
			pod := object.(*corev1.Pod)
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion}}, nil
		},
	})
	return store, controller, nil
}

// streamingOnly fails the scenario when an informer gets anything but a watch
// over HTTP/2 from the expected source. Left alone, an informer would quietly
// fall back to a plain list, which is different work.
type streamingOnly struct {
	next    http.RoundTripper
	server  *server
	retries *atomic.Int64
	fail    func(error)
}

func (t streamingOnly) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	switch {
	case err != nil:
		t.fail(err)
	case response.StatusCode == http.StatusTooManyRequests:
		t.retries.Add(1)
	case response.StatusCode != http.StatusOK || response.ProtoMajor != 2 || !request.URL.Query().Has("watch"):
		t.fail(fmt.Errorf("not a streaming list: %s: %s %s", request.URL.RequestURI(), response.Proto, response.Status))
	default:
		if err := t.server.checkSource(response); err != nil {
			t.fail(err)
		}
	}
	return response, err
}
