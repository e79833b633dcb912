package robustness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// TestWithBugsPlantedOnTheWire has one cluster for the tests whose proxy falsifies what the gateway hears.
func TestWithBugsPlantedOnTheWire(t *testing.T) {
	t.Parallel()
	cluster := startCluster(t)
	truth := recordTruth(t, cluster.dynamic)
	t.Run("the self-check repairs a mirror that missed an event", func(t *testing.T) { testSelfCheck(t, cluster, truth) })
	t.Run("a read is stale only if its comparison is wrong", func(t *testing.T) { testComparison(t, cluster, truth) })
}

func testSelfCheck(t *testing.T, cluster *cluster, truth *truth) {
	lossy := startLossyProxy(t, cluster)
	replica := startReplica(t, cluster, "checking", lossy.config, replicaSettings{
		CertDir: t.TempDir(), Warm: []string{"pods/json"}, SelfCheckInterval: 200 * time.Millisecond,
	})
	w := &writer{"own", stream(1, "own"), truth}
	put := func(ctx context.Context) error { return w.put(ctx, pods, "a", "victim") }

	// Each leaves the pod as the next needs it.
	for _, lost := range []struct {
		kind  watch.EventType
		write func(context.Context) error
	}{
		{watch.Added, put},
		{watch.Modified, put},
		{watch.Deleted, func(ctx context.Context) error { return w.delete(ctx, pods, "a", "victim") }},
	} {
		t.Run(string(lost.kind), func(t *testing.T) {
			watcher := startWatcher(t, truth, replica)
			mismatches, fills := replica.counter(t, mismatchesMetric), replica.counter(t, fillsMetric)
			awaitSelfCheck(t, replica)

			lossy.dropNext.Store(&lost.kind)
			must(t, lost.write(t.Context()))
			// This takes the mirror past the lost event, and contradicts nothing in it.
			must(t, w.put(t.Context(), pods, "a", "bystander"))
			truth.awaitComplete(t)
			eventually(t, func() error {
				if watcher.expiries() == 0 {
					return errors.New("the watcher was not told 410")
				}
				return watcher.cache().equals(truth.state(all(pods)))
			})

			if lossy.dropNext.Load() != nil {
				t.Error("the proxy dropped nothing")
			}
			awaitSelfCheck(t, replica)
			if got := replica.counter(t, mismatchesMetric) - mismatches; got != 1 {
				t.Errorf("%s rose by %d, want 1", mismatchesMetric, got)
			}
			if got := replica.counter(t, fillsMetric) - fills; got != 1 {
				t.Errorf("%s rose by %d, want 1", fillsMetric, got)
			}
			list := watcher.send(t.Context(), replica, plain(all(pods), staleList))
			if err := differences(list.page.objects, truth.state(all(pods))); err != nil || list.source != fromMirror {
				t.Errorf("the mirror was not repaired (%v): %s", err, list)
			}

			// The loss is also a planted bug that has come over a real wire.
			watcher.history.epochs = truth.snapshot(cluster.revision(t))
			if found := watcher.history.violations(); !slices.ContainsFunc(found, func(v violation) bool { return v.promise == noGap }) {
				t.Errorf("the validators found no gap in the watch that lost an event, only %v", found)
			}
		})
	}
}

// startWatcher follows all pods, with a history of its own, until the test ends.
func startWatcher(t *testing.T, truth *truth, on *replica) *follower {
	t.Helper()
	f := &follower{
		reader:   reader{name: "the watcher", truth: truth, history: &history{}},
		request:  plain(all(pods), resume),
		replicas: []*replica{on},
	}
	var running sync.WaitGroup
	running.Go(func() { f.run(t.Context()) })
	t.Cleanup(running.Wait)
	eventually(t, func() error { return f.cache().equals(truth.state(all(pods))) })
	return f
}

// awaitSelfCheck returns once another comparison has found the mirror sound.
func awaitSelfCheck(t *testing.T, r *replica) {
	t.Helper()
	before := r.counter(t, selfChecksMetric)
	eventually(t, func() error {
		if r.counter(t, selfChecksMetric) == before {
			return fmt.Errorf("%s stays at %d", selfChecksMetric, before)
		}
		return nil
	})
}

// A lossyProxy stands in front of kube-apiserver, and can drop an event from the
// watch that fills a JSON mirror of pods.
type lossyProxy struct {
	config   *rest.Config                    // the gateway's identity, through the proxy
	dropNext atomic.Pointer[watch.EventType] // nil again once it has been dropped
}

func startLossyProxy(t *testing.T, c *cluster) *lossyProxy {
	t.Helper()
	p := &lossyProxy{}
	p.config = (&proxy.Proxy{Rewrite: p.drop}).Serve(t, c.gateway)
	return p
}

func (p *lossyProxy) drop(r *http.Request, frame []byte) []byte {
	fillsPods := r.URL.Path == "/api/v1/pods" && r.URL.Query().Has("sendInitialEvents")
	if kind := p.dropNext.Load(); fillsPods && kind != nil && bytes.HasPrefix(frame, fmt.Appendf(nil, `{"type":%q`, *kind)) {
		p.dropNext.Store(nil)
		return nil
	}
	return frame
}
