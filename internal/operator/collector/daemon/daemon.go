// Package daemon runs a garbage collector as a process of its own, with leader election and metrics.
package daemon

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/operator/collector"
)

// The terms of the lease are kube-controller-manager's.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Options configure Run.
type Options struct {
	collector.Options

	// LeaderElect collects only while holding the Lease of this namespace and name.
	LeaderElect               bool
	LeaseNamespace, LeaseName string

	// MetricsAddress, if set, is where /metrics and /livez are served, over plain HTTP.
	MetricsAddress string
}

// Run collects garbage until ctx ends, or until it loses the lease, which is an error.
func Run(ctx context.Context, options Options) error {
	c, err := collector.New(options.Options)
	if err != nil {
		return err
	}
	var leading atomic.Bool
	if options.MetricsAddress != "" {
		stop, err := serveMetrics(ctx, options.MetricsAddress, metrics{c, &leading})
		if err != nil {
			return err
		}
		defer stop()
	}
	collect := func(ctx context.Context) error {
		leading.Store(true)
		defer leading.Store(false)
		klog.FromContext(ctx).Info("Collecting garbage", "server", options.Config.Host)
		return c.Run(ctx)
	}
	if !options.LeaderElect {
		return collect(ctx)
	}
	return whileLeading(ctx, options, collect)
}

func serveMetrics(ctx context.Context, address string, m metrics) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve metrics; give an address such as 127.0.0.1:8080 that is free: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry(), promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: mux, ReadTimeout: time.Minute, WriteTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // until it is closed
	klog.FromContext(ctx).Info("Serving metrics", "address", listener.Addr().String())
	return func() { _ = server.Close() }, nil
}

// whileLeading calls work once it holds the lease, and gives that up only after work has returned.
func whileLeading(ctx context.Context, options Options, work func(context.Context) error) error {
	config := rest.CopyConfig(options.Config)
	config.Timeout = renewDeadline / 2 // so that one hanging request does not cost the lease
	leases, err := coordinationv1client.NewForConfig(config)
	if err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: options.LeaseNamespace, Name: options.LeaseName},
			Client:     leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()},
		},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	election, resign := context.WithCancel(context.WithoutCancel(ctx))
	resigned := make(chan struct{})
	go func() {
		defer close(resigned)
		elector.Run(election)
	}()
	defer func() {
		resign()
		<-resigned
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		term, cancel := context.WithCancel(term)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		if err := work(term); err != nil || ctx.Err() != nil {
			return err
		}
		return errors.New("lost the lease " + options.LeaseNamespace + "/" + options.LeaseName)
	}
}
