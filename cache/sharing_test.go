package cache_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/kubefan/kubefan/cache"
)

var red = cache.Where(client.HasLabels{"red"})

func TestCoveredWatchOpensNothing(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("dark", "red=dark")
	wide, _ := o.watch(o.scope("wide"), &corev1.Secret{}, red)

	narrow, events := o.watch(o.scope("narrow"), &corev1.Secret{}, cache.Where(matching("red=dark"), client.MatchingFields{"type": "Opaque"}))
	metadataScope := o.scope("metadata")
	metadata, metadataEvents := o.watch(metadataScope, secretMetadata(), cache.Where(matching("red in (dark,light)")))
	o.put("dark", "red=light")
	events.want("list dark red=dark", "delete dark")
	metadataEvents.want("list dark red=dark", "update dark red=light")
	if now := metadataEvents.objects[o.key("dark")]; events.lastVersion != now.GetResourceVersion() {
		t.Errorf("the deletion has resourceVersion %s, and the change %s", events.lastVersion, now.GetResourceVersion())
	}
	got := secretMetadata()
	o.fromMemory(func() { must(t, metadataScope.GetClient().Get(o.ctx(), o.key("dark"), got)) })
	if got.Kind != "Secret" || got.Labels["red"] != "light" {
		t.Errorf("read %+v", got)
	}
	o.wantInformers("typed Secret [namespace NS; labels red] for metadata,narrow,wide")
	if _, opened := o.proxy.counts(); opened != 1 {
		t.Errorf("%d watches were opened", opened)
	}

	narrow.Stop()
	metadata.Stop()
	o.wantInformers("typed Secret [namespace NS; labels red] for wide")
	wide.Stop()
	o.wantInformers()
	o.wantOpenWatches("/secrets", 0)
	if !wide.Informer().IsStopped() {
		t.Error("the informer does not say that it has stopped")
	}
}

func TestWatchesDeclaredBeforeTheStartOpenOnlyTheWidest(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	for _, filter := range []cache.Filter{cache.Where(matching("red=1")), cache.Where(matching("red=2")), red} {
		_, err := o.scope("s").Watch(&corev1.Secret{}, filter)
		must(t, err)
	}
	o.start().wantOpenWatches("/secrets", 1)
	o.wantInformers("typed Secret [namespace NS; labels red] for s")
	if _, opened := o.proxy.counts(); opened != 1 {
		t.Errorf("%d watches were opened", opened)
	}
}

// counter changes one Secret, and returns the events that are due for that.
type counter struct {
	o *operator
	n int
}

func (c *counter) count(times int) (events []string) {
	for range times {
		c.n++
		c.o.put("counter", fmt.Sprint("red=", c.n))
		c.o.put("brief", "red=0")
		c.o.remove("brief")
		events = append(events, fmt.Sprint("update counter red=", c.n), "add brief red=0", "delete brief")
	}
	return events
}

func TestMoveFromALaggingInformerLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("counter", "red=0")
	_, events := o.watch(o.scope("narrow"), &corev1.Secret{}, red)
	events.want("list counter red=0")
	c := &counter{o: o}

	release := o.proxy.stall("labelSelector=red")
	due := c.count(3)
	o.watch(o.scope("wide"), &corev1.Secret{}, cache.Filter{})
	due = append(due, c.count(3)...)
	release()
	due = append(due, c.count(3)...)
	o.wantInformers("typed Secret [namespace NS] for narrow,wide")
	o.wantOpenWatches("/secrets", 1)
	events.want(append(due, c.count(1)...)...)
}

func TestNarrowWatchGetsItsOwnInformerBackWhenTheWideOneGoes(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("counter", "red=0")
	wide, _ := o.watch(o.scope("wide"), &corev1.Secret{}, cache.Filter{})
	_, events := o.watch(o.scope("narrow"), &corev1.Secret{}, red)
	events.want("list counter red=0")
	c := &counter{o: o}

	// The narrow informer's list is taken now, and arrives after the wide one has gone further.
	release := o.proxy.stall("labelSelector=red")
	wide.Stop()
	o.wantOpenWatches("labelSelector=red", 1)
	events.want(c.count(3)...)
	release()
	o.wantInformers("typed Secret [namespace NS; labels red] for narrow")
	o.wantOpenWatches("/secrets", 1)
	events.want(c.count(1)...)
}

func TestQuietWatchMovesOntoAWiderOne(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.watch(o.scope("narrow"), &corev1.Secret{}, red)
	o.put("other", "")
	o.watch(o.scope("wide"), &corev1.Secret{}, cache.Filter{})
	o.wantInformers("typed Secret [namespace NS] for narrow,wide")
}

func TestRelistReportsWhatWasMissed(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	_, events := o.watch(o.scope("s"), &corev1.Secret{}, red)
	o.put("same", "red=1")
	o.put("reborn", "red=1")
	events.want("add same red=1", "add reborn red=1")

	release := o.proxy.stall("/secrets")
	o.remove("reborn")
	o.put("reborn", "red=2")
	o.proxy.cut()
	release()
	events.want("delete reborn", "add reborn red=2")
}

func TestEachInformerIsInTheMetrics(t *testing.T) {
	t.Parallel()
	o := startOperator(t)
	o.put("a", "red=1")
	o.watch(o.scope("one"), &corev1.Secret{}, red)
	o.watch(o.scope("two"), secretMetadata(), red)

	names := []string{"kubefan_cache_informer_objects", "kubefan_cache_informer_up", "kubefan_cache_informer_user"}
	text, err := testutil.CollectAndFormat(metrics.Registry.(prometheus.Collector), expfmt.TypeTextPlain, names...)
	must(t, err)
	var got []string
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, o.namespace) {
			got = append(got, strings.NewReplacer(o.namespace, "NS", o.GetConfig().Host, "HOST", "\n", "").Replace(line))
		}
	}
	const labels = `{filter="namespace NS; labels red",form="typed",group="",host="HOST",kind="Secret",`
	must(t, same("series", got, []string{
		names[0] + labels + `version="v1"} 1`,
		names[1] + labels + `version="v1"} 1`,
		names[2] + labels + `user="one",version="v1"} 1`,
		names[2] + labels + `user="two",version="v1"} 1`,
	}))
}
