package feed

import (
	"errors"
	"io"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/kube/status"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func TestMirrorStopsOnceNobodyHasReadItForAWhile(t *testing.T) {
	withPool(t, PoolOptions{IdleTimeout: 10 * time.Second}, func(t *testing.T, x *fixture) {
		x.Put(fake.Secret("a"))
		for range 3 {
			x.open()
			fake.Pass(8 * time.Second)
		}
		s := x.watch(x.open())
		fake.Pass(30 * time.Second)
		x.must(x.expectChanges(s))
		x.expectCount("fills", fake.IsFill, 1)

		s.Close()
		fake.Pass(12 * time.Second)
		if watches, stored := x.Open(proxy.IsWatch), x.pool.stored.Load(); watches != 0 || stored != 0 {
			t.Errorf("the idle mirror still has %d watches and %d bytes", watches, stored)
		}
	})
}

func TestWarmMirrorIsFilledUnaskedAndKept(t *testing.T) {
	withPool(t, PoolOptions{IdleTimeout: 10 * time.Second, Warm: []WarmResource{{secrets, wire.Protobuf}}}, func(t *testing.T, x *fixture) {
		fake.Pass(30 * time.Second)
		if !x.pool.Warmed() || x.Open(fake.IsFill) != 1 || x.Count(fake.IsFill) != 1 {
			t.Errorf("Warmed is %v after %d fills, of which %d are open", x.pool.Warmed(), x.Count(fake.IsFill), x.Open(fake.IsFill))
		}

		x.Hold(fake.IsFill)
		x.EndWatches(proxy.Any, fake.ErrExpired)
		fake.Pass(3 * time.Second)
		x.expectCount("fills", fake.IsFill, 2)
		if !x.pool.Warmed() {
			t.Error("a refill made the pool unready")
		}
	})
}

// roomFor100K leaves objects 100,000 bytes.
var roomFor100K = PoolOptions{MemoryLimit: 100_000 * 4 / 3}

func (x *fixture) putSized(secretBytes, configMapBytes int) {
	x.Put(&corev1.Secret{ObjectMeta: fake.Meta("a"), Data: map[string][]byte{"a": make([]byte, secretBytes)}},
		&corev1.ConfigMap{ObjectMeta: fake.Meta("a"), BinaryData: map[string][]byte{"a": make([]byte, configMapBytes)}})
	fake.Pass(time.Second)
}

func (x *fixture) expectTooLarge(resource string) {
	x.t.Helper()
	_, err := x.tryOpen(resource)
	if refusal, ok := errors.AsType[*NotMirroredError](err); !ok || refusal.Kind != status.TooLarge {
		x.t.Errorf("opening %s failed with %v, want it to be too large", resource, err)
	}
}

func TestFillThatDoesNotFitLeavesTheOtherMirrorsAlone(t *testing.T) {
	withPool(t, roomFor100K, func(_ *testing.T, x *fixture) {
		x.putSized(70_000, 40_000)
		s := x.watch(x.open())

		x.expectTooLarge("configmaps")
		x.must(x.expectChanges(s))

		x.putSized(70_000, 10_000)
		x.expectTooLarge("configmaps") // trying costs the upstream a list
		fake.Pass(tooLargeRetryInterval)
		_, err := x.tryOpen("configmaps")
		x.must(err)
	})
}

func TestGrowthPastTheLimitStopsTheLargestMirror(t *testing.T) {
	withPool(t, roomFor100K, func(t *testing.T, x *fixture) {
		x.putSized(70_000, 10_000)
		s := x.watch(x.open())
		small, err := x.tryOpen("configmaps")
		x.must(err)

		x.Put(&corev1.ConfigMap{ObjectMeta: fake.Meta("b"), BinaryData: map[string][]byte{"a": make([]byte, 30_000)}})
		fake.Pass(time.Second)

		x.expectTooLarge("secrets")
		x.expectNames(small, "a", "b")
		if err := x.expectChanges(s); !errors.Is(err, io.EOF) {
			t.Errorf("its watch has %v, want a clean end so that it resumes on the upstream", err)
		}
	})
}
