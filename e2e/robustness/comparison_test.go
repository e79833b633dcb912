package robustness

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// testComparison reads straight after each kind of write, from a mirror that has yet to hear of
// it. It does that with sound comparisons, and with ones that overlook the write.
func testComparison(t *testing.T, cluster *cluster, truth *truth) {
	blind := &blindProxy{t: t}
	blind.Rewrite = blind.rewrite
	replica := startReplica(t, cluster, "comparing", blind.Serve(t, cluster.gateway), replicaSettings{CertDir: t.TempDir(), Warm: []string{"widgets.example.com/json"}})
	w := &writer{"own", stream(1, "own"), truth}
	put := func(ctx context.Context) error { return w.put(ctx, widgets, "a", "victim") }
	writes := []struct {
		kind  watch.EventType
		write func(context.Context) error
	}{{watch.Added, put}, {watch.Modified, put}, {watch.Deleted, func(ctx context.Context) error { return w.delete(ctx, widgets, "a", "victim") }}}

	for _, planted := range []bool{false, true} {
		for _, overlooked := range writes {
			client := reader{name: "the reader", truth: truth, history: &history{}}
			list := func() *read {
				must(t, w.put(t.Context(), gadgets, "a", "bystander")) // so that no barrier is enough
				truth.awaitComplete(t)
				return client.send(t.Context(), replica, plain(all(widgets), consistentList))
			}
			list()

			release := blind.Stall(proxy.IsWatch)
			must(t, overlooked.write(t.Context()))
			blind.planted.Store(planted)
			compared := blind.Count(isComparison)
			answered, answer := context.WithCancel(t.Context())
			go func() {
				defer release()
				for blind.Count(isComparison) == compared && t.Context().Err() == nil {
					sleep(t.Context(), 5*time.Millisecond)
				}
				if planted { // the read is to be answered while the mirror is still behind
					<-answered.Done()
				} else {
					sleep(answered, 50*time.Millisecond)
				}
			}()
			got := list()
			answer()
			blind.planted.Store(false)

			client.history.epochs = truth.snapshot(cluster.revision(t))
			found := client.history.violations()
			if stale := slices.ContainsFunc(found, func(v violation) bool { return v.promise == trueState }); stale != planted || got.source != fromMirror {
				t.Errorf("after %s, with the bug planted: %v, the validators found %v in %s", overlooked.kind, planted, found, got)
			}
		}
	}
}

func isComparison(r *http.Request) bool {
	return r.URL.Query().Has("limit") && proxy.PathHas("/widgets")(r)
}

// A blindProxy can give a comparison the items of the one before, under its own revision. To the
// gateway that is the same as if it did not notice the difference.
type blindProxy struct {
	proxy.Proxy
	t       *testing.T
	planted atomic.Bool
	items   atomic.Pointer[[]metav1.PartialObjectMetadata]
}

func (p *blindProxy) rewrite(r *http.Request, body []byte) []byte {
	if !isComparison(r) {
		return body
	}
	const magic = "k8s\x00"
	var envelope runtime.Unknown
	var list metav1.PartialObjectMetadataList
	err := errors.Join(envelope.Unmarshal(body[len(magic):]), list.Unmarshal(envelope.Raw))
	if p.planted.Load() && err == nil {
		list.Items = *p.items.Load()
		if envelope.Raw, err = list.Marshal(); err == nil {
			body, err = envelope.Marshal()
			body = append([]byte(magic), body...)
		}
	}
	if p.items.Store(&list.Items); err != nil {
		p.t.Errorf("rewriting a comparison: %v", err)
	}
	return body
}
