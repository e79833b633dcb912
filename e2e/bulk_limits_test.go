package e2e

import (
	"net/http"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/gateway"
	"github.com/kubefan/kubefan/internal/serve/host"
)

// openMany opens one watch on many channels, with many requests to a frame if the protocol allows.
func (s *bulkSocket) openMany(t testing.TB, r request, count int) (channels []bulkChannel) {
	t.Helper()
	first, watch := s.lastID+1, &v1alpha1.Watch{Selector: operationOf(t, r)}
	s.lastID += int64(count)
	var sending errgroup.Group
	sending.Go(func() error {
		var frame []byte
		for id := first; id <= s.lastID; id++ {
			frame = s.protocol.AppendRequest(frame, &v1alpha1.Request{ID: id, Watch: watch})
			if s.protocol.Binary() && len(frame) < 64<<10 && id < s.lastID {
				continue
			}
			if err := s.write(frame, s.protocol.Binary()); err != nil {
				return err
			}
			frame = frame[:0]
		}
		return nil
	})
	for id := first; id <= s.lastID; id++ {
		channels = append(channels, s.opened(t, id))
	}
	must(t, sending.Wait())
	return channels
}

// It is not parallel, since it counts the goroutines of the process.
func TestSocketCarriesTwentyThousandChannelsWithNoGoroutineForEach(t *testing.T) {
	const limit = 20_000
	r := newTenant(t)
	s, byName := shared.socket(t, r.config, frames.Protobuf), getOf(legacy(r.path)+"/b", anyVersion)
	before, subscriptions := runtime.NumGoroutine(), shared.metric(t, "kubefan_mirror_subscriptions")

	channels := s.openMany(t, byName, limit)

	if got := runtime.NumGoroutine() - before; got > 100 {
		t.Errorf("%d channels took %d goroutines", limit, got)
	}
	s.expectRefused(t, s.ask(t, byName), http.StatusTooManyRequests, "limit of 20000 channels")
	s.response(t, s.askToClose(t, channels[0].number))
	channels[0] = s.open(t, byName)

	create(t, configMap(r.namespace, "b"))
	for _, c := range channels {
		c.expect(t, "ADDED b")
	}
	must(t, s.conn.CloseNow())
	shared.awaitMetric(t, "kubefan_watches", 0)
	shared.awaitMetric(t, "kubefan_mirror_subscriptions", subscriptions)
}

func TestSocketAndEachChannelCountAsOneWatch(t *testing.T) {
	t.Parallel()
	g := startBulkGateway(t, gateway.Options{Options: host.Options{MaxWatchesPerCaller: 100}})
	eachProtocol(t, func(t *testing.T, protocol frames.Protocol) {
		r := newTenant(t)
		s, plain := g.socket(t, r.config, protocol), watchOf(r.path, anyVersion)
		s.expectRefused(t, s.ask(t, watchOf(fixtureSecrets)), http.StatusForbidden, "secrets")
		channels := s.openMany(t, plain, 99)

		const flag = "--max-watches-per-caller"
		s.expectRefused(t, s.ask(t, plain), http.StatusTooManyRequests, flag)
		dialBulk(t, g.configFor(r.config), nil, protocol.Name()).expectRefusal(t, http.StatusTooManyRequests, flag)

		s.response(t, s.askToClose(t, channels[0].number))
		s.open(t, plain).expect(t, "ADDED a")
	})
}

func TestSocketThatIsNotReadIsDropped(t *testing.T) {
	t.Parallel()
	const channels = 48 // of one blob each: more than the buffers on the way can hold
	path, _ := newBlobs(t, 1)
	g := startBulkGateway(t, gateway.Options{Options: host.Options{StallTimeout: time.Second}})
	s := g.socket(t, cluster.Admin(), frames.Protobuf)
	operation := operationOf(t, watchOf(path, anyVersion))
	var frame []byte
	for id := range int64(channels) {
		frame = s.protocol.AppendRequest(frame, &v1alpha1.Request{ID: id + 1, Watch: &v1alpha1.Watch{Selector: operation}})
	}

	must(t, s.write(frame, true))

	g.awaitMetric(t, "kubefan_stalled_clients_total", 1)
	g.awaitMetric(t, "kubefan_watches", 0)
}
