// Package daemon runs a garbage collector as a process of its own, for the command kubefan gc. It
// adds leader election, and serves metrics and a liveness check.
//
// With leader election it collects only while it holds a Lease, and gives the Lease up only after
// the collector has stopped. It does not stand for election again: losing the Lease is an error,
// and the process is expected to exit and be restarted.
//
// The main hazard is that the metrics are served over plain HTTP, to anyone who can reach the
// address.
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

// The timing of leader election. These are kube-controller-manager's defaults.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Options configure Run.
type Options struct {
	collector.Options

	// LeaderElect collects only while holding the Lease that the next two fields name.
	LeaderElect               bool
	LeaseNamespace, LeaseName string

	// MetricsAddress, if set, is where /metrics and /livez are served, over plain HTTP.
	MetricsAddress string
}

// Run collects garbage until ctx ends. It returns an error if it loses the Lease.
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

// whileLeading waits until it holds the Lease and then calls work, whose context ends when ctx does
// or the Lease is lost.
func whileLeading(ctx context.Context, options Options, work func(context.Context) error) error {
	config := rest.CopyConfig(options.Config)
	config.Timeout = renewDeadline / 2 // so that one hanging request does not cost the Lease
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

	// The election does not end with ctx. That would give up the Lease while work is still
	// stopping, and another replica could start before this one has finished.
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
