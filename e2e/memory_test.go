package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

const smallMemoryLimit = 16 << 20

// connectSlowly returns an endpoint that takes only 64 KiB of an answer that is not being read.
func connectSlowly(t *testing.T, config *rest.Config) *endpoint {
	t.Helper()
	tls, err := rest.TLSConfigFor(config)
	must(t, err)
	transport := &http.Transport{
		TLSClientConfig: tls, ForceAttemptHTTP2: true, DisableCompression: true,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10},
	}
	t.Cleanup(transport.CloseIdleConnections)
	authenticating, err := rest.HTTPWrappersForConfig(config, transport)
	must(t, err)
	return &endpoint{config: config, client: &http.Client{Transport: authenticating}}
}

func TestSlowReadersPastTheirShareOfMemoryAreRefusedAndOthersAreNot(t *testing.T) {
	t.Parallel()
	path, _ := newBlobs(t, 2)
	g := startBulkGateway(t, gateway.Options{MemoryLimit: smallMemoryLimit})
	other := newTenant(t)
	connect(t, g.configFor(cluster.Admin())).watch(t, watchOf(path, anyVersion)).close() // starts the mirror

	for name, r := range map[string]request{
		"list":           listOf(path, anyVersion).withHeader("Accept-Encoding", "gzip"),
		"streaming list": streamingListOf(path, anyVersion),
		"forwarded list": listOf(path, anyVersion, "shardSelector="),
		"bulk get":       bulkGetOf(t, listOf(path, anyVersion)),
	} {
		t.Run(name, func(t *testing.T) {
			g.awaitMetric(t, "kubefan_request_memory_bytes", 0)
			slow := connectSlowly(t, g.configFor(cluster.Admin()))
			var admitted []*http.Response
			for len(admitted) < 200 {
				response, err := slow.begin(t.Context(), r)
				must(t, err)
				defer response.Body.Close()
				if response.StatusCode == http.StatusOK {
					admitted = append(admitted, response)
					continue
				}
				body, err := io.ReadAll(response.Body)
				must(t, err)
				answer{response.StatusCode, response.Header, body}.expectRefusal(t, http.StatusTooManyRequests, "(--memory-limit)")
				if response.Header.Get("Retry-After") == "" {
					t.Error("the refusal has no Retry-After")
				}
				break
			}
			if len(admitted) < 2 || len(admitted) == 200 {
				t.Fatalf("%d readers were admitted", len(admitted))
			}

			other.watch(t, g, anyVersion)
			if _, err := io.CopyN(io.Discard, admitted[len(admitted)-1].Body, 700<<10); err != nil {
				t.Errorf("a reader that was admitted could not read on: %v", err)
			}
		})
	}
	g.awaitMetric(t, "kubefan_request_memory_bytes", 0)
}

func TestChannelsTakeMemoryAndGiveItBack(t *testing.T) {
	t.Parallel()
	g, r := startBulkGateway(t, gateway.Options{MemoryLimit: smallMemoryLimit}), newTenant(t)
	s := g.socket(t, r.config, frames.Protobuf)
	wordy := watchOf(r.path, anyVersion, "labelSelector=app in ("+strings.Repeat(strings.Repeat("x", 62)+",", 400)+"y)")

	first := s.open(t, wordy)
	for opened := 1; s.response(t, s.ask(t, wordy)).Status == nil; opened++ {
		if opened == 200 {
			t.Fatal("no channel was refused")
		}
	}
	s.expectRefused(t, s.ask(t, wordy), http.StatusTooManyRequests, "(--memory-limit)")

	s.response(t, s.askToClose(t, first.number))
	s.open(t, wordy)
}

func TestReadersThatPinTooManyOldObjectsAreDropped(t *testing.T) {
	t.Parallel()
	const blobs = 12 // which is more than a quarter of the limit
	path, _ := newBlobs(t, blobs)
	g := startGateway(t, gateway.Options{MemoryLimit: smallMemoryLimit})
	direct, slow := connect(t, cluster.Admin()), connectSlowly(t, g.configFor(cluster.Admin()))
	names := slow.do(t, listOf(path, anyVersion).in(metadataJSON)).body.names()
	list, err := slow.begin(t.Context(), listOf(path, anyVersion))
	must(t, err)
	defer list.Body.Close()
	watch, err := slow.begin(t.Context(), streamingListOf(path, anyVersion))
	must(t, err)
	defer watch.Body.Close()

	for i, name := range slices.Repeat(names, 2) { // the second round pushes the first out of the journal
		change := writeOf(http.MethodPatch, path+"/"+name, fmt.Sprintf(`{"round":%d}`, i))
		direct.do(t, change.withHeader("Content-Type", "application/merge-patch+json").in(metadataJSON)).expectStatus(t, http.StatusOK)
	}

	g.awaitMetric(t, "kubefan_dropped_backlogs_total", 2)
	if _, err := io.Copy(io.Discard, list.Body); err == nil {
		t.Error("the list ended as if it were whole")
	}
	body, err := io.ReadAll(watch.Body)
	must(t, err)
	events := strings.Split(strings.TrimSpace(string(body)), "\n")
	if last := parseEvent([]byte(events[len(events)-1]), false); last.String() != "ERROR 410" || len(events) > blobs {
		t.Errorf("the watch ended with %q after %d events, want 410 within its initial state", last, len(events))
	}
	g.awaitMetric(t, "kubefan_backlog_bytes", 0)
}

func TestExcessBulkGetsAreRefusedBeforeAnyUpstreamWork(t *testing.T) {
	t.Parallel()
	between := startInterceptor(t)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{Upstream: between.upstream}})
	flooder, other := newTenant(t), newTenant(t)
	grant(t, flooder.namespace, flooder.subject, allow("list", "events"))
	e := connect(t, g.configFor(flooder.config))
	var reviews atomic.Int64
	arrived := make(chan struct{})
	between.set(func(_ http.ResponseWriter, r *http.Request) bool {
		if isAccessReview(r) && mentions(r, `excess`) {
			reviews.Add(1)
		}
		if !strings.HasSuffix(r.URL.Path, "/events") {
			return false
		}
		select {
		case arrived <- struct{}{}:
			<-r.Context().Done()
		case <-r.Context().Done():
		}
		return true
	})
	// Its first operation is forwarded and held up, which keeps it under way.
	largest := bulkGetOf(t, append([]request{listOf(corePath(flooder.namespace, "events"))}, slices.Repeat([]request{listOf(flooder.path, anyVersion)}, 9_999)...)...)
	ctx, cancel := context.WithCancel(t.Context())
	var underWay sync.WaitGroup
	defer underWay.Wait()
	defer cancel()
	for range 2 {
		underWay.Go(func() {
			if response, err := e.begin(ctx, largest); err == nil {
				t.Errorf("%s: got status %d, want it held up", v1alpha1.Path, response.StatusCode)
				_ = response.Body.Close()
				cancel()
			}
		})
		select {
		case <-arrived:
		case <-ctx.Done():
			t.FailNow()
		}
	}

	excess := bulkGetOf(t, listOf(flooder.path, "labelSelector=excess"))
	if e.do(t, excess).expectRefusal(t, http.StatusTooManyRequests, "limit of 20000 operations"); reviews.Load() > 0 {
		t.Error("the refused bulk get was reviewed")
	}
	connect(t, g.configFor(other.config)).do(t, bulkGetOf(t, listOf(other.path))).results(t, 1)

	cancel()
	awaitStatus(t, e, excess, http.StatusOK)
}
