package reads

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// watchOfState returns a watch whose initial state has the returned names.
func watchOfState(t *testing.T, size int, endMarker bool) (*Watch, []string) {
	t.Helper()
	var names []string
	var objects []*wire.Object
	for i := range size {
		names = append(names, fmt.Sprintf("%04d", i))
		o, err := wire.JSON.Parse(fmt.Appendf(nil, `{"metadata":{"name":%q,"resourceVersion":"1"}}`, names[i]), selector.MetadataOnly)
		if err != nil {
			t.Fatal(err)
		}
		objects = append(objects, o)
	}
	m := mirror.New(selector.MetadataOnly, 1, objects)
	snapshot, err := m.Snapshot(selector.Everything, mirror.Latest)
	if err != nil {
		t.Fatal(err)
	}
	contents := &feed.Contents{Mirror: m, BookmarkTemplate: []byte(`{"metadata":{"resourceVersion":"1"}}`)}
	subscription, err := contents.SubscribeAfter(selector.Everything, 1, func() {})
	if err != nil {
		t.Fatal(err)
	}
	src := &mirrored{subscription: subscription, format: wire.Format{Encoding: wire.JSON}, sent: 1}
	src.initial = &initialState{snapshot: snapshot, endMarker: endMarker}
	src.initial.loadPage("")
	return &Watch{Framing: wire.JSON, events: src, streamingList: endMarker}, names
}

func TestInitialStateIsWholeAcrossItsPages(t *testing.T) {
	for _, size := range []int{0, 1, statePageSize - 1, statePageSize, statePageSize + 1, 3 * statePageSize} {
		w, want := watchOfState(t, size, true)
		var got []string
		var last wire.Event
		for more := true; more; {
			var events []wire.Event
			events, more, _ = w.events.read(make([]wire.Event, 0, 16), time.Now())
			for _, last = range events {
				if o, err := wire.JSON.Parse(last.Object, selector.MetadataOnly); err == nil && last.Type == watch.Added {
					got = append(got, o.Name)
				}
			}
		}
		if !slices.Equal(got, want) || !last.EndsInitialEvents() {
			t.Errorf("a state of %d objects came as %d, and ended with %s", size, len(got), last.Object)
		}
	}
}

func TestEndWithinAnUnmarkedStateIsGone(t *testing.T) {
	for _, test := range []struct {
		read            int
		endMarker, gone bool
	}{{read: 2, gone: true}, {read: 2, endMarker: true}, {read: 3}} {
		w, _ := watchOfState(t, 3, test.endMarker)
		_, _, _ = w.events.read(make([]wire.Event, 0, test.read), time.Now())

		events := w.end(nil, io.EOF)

		if gone := len(events) == 1 && strings.Contains(string(events[0].Object), `"code":410`); gone != test.gone {
			t.Errorf("%+v: the watch ended with %v", test, events)
		}
	}
}
