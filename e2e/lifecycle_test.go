package e2e

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/util/cert"

	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
	"github.com/kubefan/kubefan/internal/testkit"
)

func TestShutdownFailsReadinessAndThenEndsWatchesGraduallyAfterABookmark(t *testing.T) {
	t.Parallel()
	const watches = 100
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{ShutdownDelay: 3 * time.Second}, Warm: []string{"configmaps/json"}})
	e := connect(t, g.configFor(r.config))
	var streams []*stream
	for range watches {
		s := e.watch(t, streamingListOf(r.path, anyVersion))
		s.expect(t, "ADDED a", endOfState)
		streams = append(streams, s)
	}
	overWebSocket := connect(t, overHTTP1(g.configFor(r.config))).watchOverWebSocket(t, streamingListOf(r.path, anyVersion))
	overWebSocket.expect(t, "ADDED a", endOfState)
	streams = append(streams, overWebSocket)

	stopped := make(chan error, 1)
	go func() { stopped <- g.stop() }()
	awaitStatus(t, e, getOf("/readyz"), http.StatusServiceUnavailable)
	if open := g.Stats().WatchesServed; open != len(streams) {
		t.Errorf("%d watches were open when readiness failed, want all %d", open, len(streams))
	}

	ends, resumeFrom := make([]time.Time, len(streams)), make([]string, len(streams))
	var reading errgroup.Group
	for i, s := range streams {
		reading.Go(func() error {
			last, err := s.next()
			if _, end := s.next(); err != nil || last.kind != watch.Bookmark || !errors.Is(end, io.EOF) {
				return fmt.Errorf("got %q (error: %w) and then %w, want a bookmark and a clean end", last, err, end)
			}
			ends[i], resumeFrom[i] = time.Now(), last.object.get(atVersion)
			return nil
		})
	}
	must(t, reading.Wait())
	must(t, <-stopped)
	if spread := slices.MaxFunc(ends, time.Time.Compare).Sub(slices.MinFunc(ends, time.Time.Compare)); spread < 100*time.Millisecond {
		t.Errorf("all watches ended within %v", spread)
	}

	create(t, configMap(r.namespace, "b"))
	connect(t, shared.configFor(r.config)).watch(t, watchOf(r.path, version(resumeFrom[0]))).expect(t, "ADDED b")
}

func TestServingCertificateIsReloaded(t *testing.T) {
	t.Parallel()
	certFile, keyFile := filepath.Join(t.TempDir(), "tls.crt"), filepath.Join(t.TempDir(), "tls.key")
	issue := func() []byte {
		certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
		must(t, err)
		must(t, errors.Join(os.WriteFile(keyFile, key, 0o600), os.WriteFile(certFile, certificate, 0o600)))
		return certificate
	}
	first := issue()
	g, err := testkit.LaunchGateway(t.Context(), gateway.Options{Options: host.Options{Upstream: cluster.Admin(), TLSCertFile: certFile, TLSPrivateKeyFile: keyFile}})
	must(t, err)
	t.Cleanup(func() { must(t, g.Wait()) })
	awaitServing := func(authority []byte) {
		config := cluster.Admin()
		config.Host, config.CAFile, config.CAData, config.ServerName = g.URL(), "", authority, ""
		e := connect(t, config)
		eventually(t, func() error {
			_, err := e.send(t.Context(), getOf("/version"))
			return err
		})
	}

	awaitServing(first)
	awaitServing(issue())
}

func TestOwnCertificateIsKept(t *testing.T) {
	t.Parallel()
	options := gateway.Options{Options: host.Options{CertDir: t.TempDir()}}
	made, err := os.ReadFile(startGateway(t, options).CAFile())
	must(t, err)

	again, err := os.ReadFile(startGateway(t, options).CAFile())

	if must(t, err); !slices.Equal(made, again) {
		t.Error("the second start made another certificate")
	}
}

// client-go reads a token file again after fifty seconds, so this waits as long.
func TestOwnTokenIsReloaded(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	identity := between.upstream
	identity.BearerTokenFile = filepath.Join(t.TempDir(), "token")
	must(t, os.WriteFile(identity.BearerTokenFile, []byte(identity.BearerToken), 0o600))
	identity.BearerToken = ""
	g := startGateway(t, gateway.Options{Options: host.Options{Upstream: identity, ReauthorizeAfter: shortLease}})
	rotated := gatewayIdentity(t, readConfigMaps).BearerToken
	var used atomic.Bool
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") == "Bearer "+rotated {
			used.Store(true)
		}
		return false
	})

	must(t, os.WriteFile(identity.BearerTokenFile, []byte(rotated), 0o600))

	e := connect(t, g.configFor(cluster.Admin()))
	for deadline := time.Now().Add(time.Minute + patience); !used.Load(); time.Sleep(shortLease) {
		if e.do(t, listOf(fixtureConfigMaps, anyVersion)).expectStatus(t, http.StatusOK); time.Now().After(deadline) {
			t.Fatal("the gateway still uses its first token")
		}
	}
}

var churn = flag.Int("watches", 2000, "how many watches come and go in TestWatchesLeaveNothingBehind")

// This test measures the whole process, so it must not run in parallel.
func TestWatchesLeaveNothingBehind(t *testing.T) {
	r := newTenant(t)
	g := startGateway(t, gateway.Options{Options: host.Options{ReauthorizeAfter: shortLease, OutageGrace: shortLease, StallTimeout: time.Hour}, Warm: []string{"configmaps/json"}})
	e := connect(t, g.configFor(r.config))
	comeAndGo := func(count int) {
		var watching errgroup.Group
		watching.SetLimit(32)
		for i := range count {
			request := streamingListOf(r.path, anyVersion)
			switch i % 20 {
			case 0:
				request = request.with("shardSelector=") // forwarded
			case 1, 2:
				request = request.with(fmt.Sprint("labelSelector=n=", i)) // with a lease and an index entry of its own
			case 3:
				request = request.with("timeoutSeconds=9") // with a proof to come
			}
			watching.Go(func() error {
				response, err := e.begin(t.Context(), request)
				if err != nil {
					return err
				}
				defer response.Body.Close()
				if response.StatusCode != http.StatusOK {
					return fmt.Errorf("%s: got status %d", request, response.StatusCode)
				}
				_, err = response.Body.Read(make([]byte, 1))
				return err
			})
		}
		must(t, watching.Wait())
		g.awaitMetric(t, "kubefan_watches", 0)
		g.awaitMetric(t, "kubefan_mirror_subscriptions", 0)
		g.awaitMetric(t, "kubefan_leases", 1) // for reading the metric
	}
	measure := func() (goroutines int, heap int64) {
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return runtime.NumGoroutine(), int64(stats.HeapAlloc)
	}

	comeAndGo(200)
	goroutines, heap := measure()
	comeAndGo(*churn)

	eventually(t, func() error {
		goroutinesNow, heapNow := measure()
		t.Logf("after %d watches: %d goroutines, from %d; %d KiB of heap, from %d", *churn, goroutinesNow, goroutines, heapNow>>10, heap>>10)
		if goroutinesNow > goroutines+5 || heapNow > heap+1<<20 {
			return errors.New("goroutines or heap have not returned to where they were")
		}
		return nil
	})
}
