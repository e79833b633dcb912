package reads

import (
	"net/http"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

func isForwardedWatch(r *http.Request) bool { return proxy.IsWatch(r) && !fake.IsOwn(r) }

func TestWatchStartsWhereItsParametersSay(t *testing.T) {
	for query, want := range map[string][]string{
		"":                   {"ADDED a", "ADDED b", "ADDED c", "MODIFIED a"},
		"&resourceVersion=0": {"ADDED a", "ADDED b", "ADDED c", "MODIFIED a"},
		streaming:            {"ADDED a", "ADDED b", "ADDED c", "state ends", "MODIFIED a"},
		"&resourceVersion=4": {"MODIFIED a"},
		"&resourceVersion=5": nil,
		"&sendInitialEvents=false&resourceVersionMatch=NotOlderThan": {"MODIFIED a"},
	} {
		withGateway(t, func(_ *testing.T, x *fixture) {
			w := x.watch(secrets + "?watch=true" + query)
			x.Put(fake.Secret("a"))
			x.expectEvents(w, want...)
		})
	}
}

func TestWatchThatStartsOnTheUpstreamMovesToTheMirrorWithNoGapOrRepeat(t *testing.T) {
	for query, want := range map[string][]string{
		"":                   {"ADDED a", "ADDED b", "ADDED c", "ADDED d"}, // in place of a probe
		"&resourceVersion=2": {"ADDED b", "ADDED c", "ADDED d"},            // from before the journal
	} {
		withBudget(t, 1, func(t *testing.T, x *fixture) {
			x.expect(secrets, "list a b c")
			x.WriteElsewhere()
			w := x.watch(secrets + "?watch=true" + query)
			x.Put(fake.Secret("d"))
			x.expectEvents(w, want...)

			x.Delete(fake.Secret("a"))
			x.expectEvents(w, "DELETED a")
			if opened, open := x.Opened(isForwardedWatch), x.Open(isForwardedWatch); opened != 1 || open != 0 {
				t.Errorf("%q opened %d watches on the upstream and left %d, want 1 and 0", query, opened, open)
			}
		})
	}
}

func TestWatchFromARevisionThatNobodyHasGets410(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.Compact()
		x.expectEvents(x.watch(secrets+"?watch=true&resourceVersion=2"), "ERROR 410", "closed")
	})
}

// A gateway behind this one takes that bookmark for a proof.
func TestShortWatchGetsABookmarkAtTheClustersRevision(t *testing.T) {
	withGateway(t, func(_ *testing.T, x *fixture) {
		x.expect(secrets, "list a b c")
		x.WriteElsewhere()
		w := x.watch(secrets + "?watch=true&resourceVersion=4&allowWatchBookmarks=true&timeoutSeconds=3")
		time.Sleep(2 * time.Second)
		x.expectEvents(w, "BOOKMARK 5")
		time.Sleep(time.Second)
		x.expectEvents(w, "closed")
	})
}
