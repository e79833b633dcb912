package reads

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
	"github.com/kubefan/kubefan/internal/testkit/fake"
)

// largeObjects returns a watch in the initial state of 20 objects of 1 MiB, and a function that changes them all.
func largeObjects(t *testing.T, r *Request) (*mirrored, *mirror.Mirror, func()) {
	t.Helper()
	m, raw := mirror.New(selector.MetadataOnly, 1, nil), []byte(strings.Repeat(" ", 1<<20))
	write := func(event watch.EventType) {
		for i := range 20 {
			if err := m.Apply(event, &wire.Object{Key: fmt.Sprint(i), RV: m.RV() + 1, Raw: raw}); err != nil {
				t.Fatal(err)
			}
		}
	}
	write(watch.Added)
	snapshot, err := m.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		t.Fatal(err)
	}
	subscription, err := (&feed.Contents{Mirror: m}).SubscribeAfter(selector.Everything, snapshot.RV, func() {})
	if err != nil {
		t.Fatal(err)
	}
	events := &mirrored{subscription: subscription, format: wire.Format{Encoding: wire.JSON}, initial: &initialState{snapshot: snapshot}}
	events.initial.loadPage("")
	events.initial.pin(r, snapshot)
	t.Cleanup(events.close)
	return events, m, func() { write(watch.Modified) }
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	stream, _, changeAll := largeObjects(t, &Request{Memory: budget.New(0, "").NewClaim(nil)})
	changeAll()
	total := 0
	for more := true; more; {
		var events []wire.Event
		var err error
		events, more, err = stream.read(make([]wire.Event, 0, 256), time.Now())
		if err != nil || len(events) > 2 || more && !IsFullBatch(events, 256) {
			t.Fatalf("got a batch of %d large objects (error: %v)", len(events), err)
		}
		total += len(events)
	}
	if total != 40 {
		t.Errorf("got %d events, want 40", total)
	}
}

func TestStateThatPinsTooMuchIsFreedBeforeItsClientReadsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory, woken := budget.New(40<<20, ""), wakeup.New()
		go memory.Run(t.Context(), func() int64 { return 0 })
		stream, m, changeAll := largeObjects(t, &Request{Memory: memory.NewClaim(nil), Wake: woken.Raise})

		changeAll()
		time.Sleep(time.Minute)
		if got := memory.Stats(); got != (budget.Stats{}) {
			t.Errorf("got %+v while the journal has the old objects, want nothing counted", got)
		}
		m.Trim(0)
		<-woken

		if stream.initial.estimate() != 0 {
			t.Error("the state still has its objects")
		}
		if events, _, err := stream.read(make([]wire.Event, 0, 1), time.Now()); len(events) > 0 || !apierrors.IsResourceExpired(err) {
			t.Errorf("got %d events and the error %v, want only 410", len(events), err)
		}
	})
}

func TestStateInRunsIsCutAsItsListIsAndStopsWithTheLease(t *testing.T) {
	withGateway(t, func(t *testing.T, x *fixture) {
		for i := range 2 * statePageSize {
			x.Put(fake.Secret(fmt.Sprint("s", i)))
		}
		list := x.serve(secrets+"?resourceVersion=0", withMemory).List
		w := x.watch(secrets+"?watch=true"+streaming, withMemory)

		for rest := (wire.Run{Objects: list.Items}); len(rest.Objects) > 0; {
			var want wire.Run
			got := w.NextRun()
			if want, rest = rest.Cut(); !slices.Equal(got.Objects, want.Objects) {
				t.Fatalf("the run from %s has %d objects, and the list's has %d", want.Objects[0].Key, len(got.Objects), len(want.Objects))
			}
		}
		x.expectEvents(w, "state ends")

		w = x.watch(secrets+"?watch=true"+streaming, withMemory)
		time.Sleep(reauthorizeAfter)
		if run := w.NextRun(); len(run.Objects) > 0 {
			t.Errorf("%d objects were given on a lapsed lease", len(run.Objects))
		}
	})
}

func withMemory(r *Request) { r.Memory = budget.New(0, "").NewClaim(func() {}) }
