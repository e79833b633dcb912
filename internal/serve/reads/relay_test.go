package reads

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/kubefan/kubefan/internal/serve/wire"
)

func TestForwardedWatchHasOnlyTheBookmarksThatItsClientAskedFor(t *testing.T) {
	for target, want := range map[string][]string{
		events + "?watch=true":                           nil,
		events + "?watch=true&allowWatchBookmarks=false": nil,
		"/api/v1/watch/events":                           nil,
		events + "?watch=true&allowWatchBookmarks=true":  {"state ends", "BOOKMARK 4"},
	} {
		withGateway(t, func(t *testing.T, x *fixture) {
			w := x.watch(target)
			time.Sleep(time.Minute)
			x.expectEvents(w, want...)
			if query := x.Last(isForwardedWatch).URL.Query(); query.Get("allowWatchBookmarks") != "true" {
				t.Errorf("%s was sent with %v, so nothing marks the end of its state", target, query)
			}
		})
	}
}

// kube-apiserver sends the columns only in the first Table of a watch.
func TestColumnsOfADroppedBookmarkGoToTheNextTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stream = `{"type":"BOOKMARK","object":{"kind":"Table","columnDefinitions":[{"name":"Age"}],"rows":[]}}
{"type":"BOOKMARK","object":{"kind":"Table","columnDefinitions":null,"rows":[]}}
{"type":"ADDED","object":{"kind":"Table","columnDefinitions":null,"rows":[{}]}}
{"type":"ADDED","object":{"kind":"Table","columnDefinitions":null,"rows":[{}]}}
`
		r := startRelay(io.NopCloser(strings.NewReader(stream)), wire.JSON, func() {}, relayOptions{dropBookmarks: true, inState: true})
		defer r.close()
		synctest.Wait()

		tables, _, _ := r.read(make([]wire.Event, 0, 10), time.Now())

		var got string
		for _, table := range tables {
			got += gjson.GetBytes(table.Object, "columnDefinitions").Raw + " "
		}
		if want := `[{"name":"Age"}] null `; got != want {
			t.Errorf("the Tables have the columns %s, want %s", got, want)
		}
	})
}
