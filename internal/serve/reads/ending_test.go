package reads

import (
	"io"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubefan/kubefan/internal/testkit/fake"
	"github.com/kubefan/kubefan/internal/testkit/proxy"
)

// watchKinds open a watch whose initial state has three objects.
var watchKinds = map[string]func(x *fixture, query string) *Watch{
	"mirrored": func(x *fixture, query string) *Watch { return x.watch(secrets + query) },
	"in a view": func(x *fixture, query string) *Watch {
		x.Put(fake.Pod("p", "n1", "a", "b", "c"))
		return x.watch(secrets+query, x.inViewOf("n1"))
	},
	"forwarded": func(x *fixture, query string) *Watch {
		x.Put(&corev1.Event{ObjectMeta: fake.Meta("a")}, &corev1.Event{ObjectMeta: fake.Meta("b")}, &corev1.Event{ObjectMeta: fake.Meta("c")})
		return x.watch(events + query)
	},
	"relayed in place of a probe": func(x *fixture, query string) *Watch {
		x.expect(secrets+"?resourceVersion=0", "list a b c")
		x.WriteElsewhere()
		return x.watch(secrets + query)
	},
}

// A way to end a watch. If onUpstream is set, it cuts only a state that the upstream is sending.
var endings = map[string]struct {
	end        func(*fixture, *Watch)
	onUpstream bool
}{
	"shutdown": {end: func(_ *fixture, w *Watch) { w.Leave() }},
	"timeout":  {end: func(*fixture, *Watch) { time.Sleep(time.Minute) }},
	"expiry":   {end: func(_ *fixture, w *Watch) { w.expiry = time.Now() }},
	"revocation": {end: func(x *fixture, w *Watch) {
		x.Deny()
		time.Sleep(reauthorizeAfter)
		w.lease.Renew()
	}},
	"clean end": {func(x *fixture, _ *Watch) { x.EndWatches(isForwardedWatch, io.EOF) }, true},
	"break":     {func(x *fixture, _ *Watch) { x.EndWatches(isForwardedWatch, fake.ErrNoAnswer) }, true},
	"error":     {func(x *fixture, _ *Watch) { x.EndWatches(isForwardedWatch, fake.ErrInternal) }, true},
}

// forEachEnding runs a test for each kind of watch and each way in which that can end.
func forEachEnding(t *testing.T, test func(t *testing.T, open func(query string) *Watch, end func(*Watch) []string)) {
	for kind, open := range watchKinds {
		for how, ending := range endings {
			relayed := kind == "forwarded" || kind == "relayed in place of a probe"
			if ending.onUpstream && !relayed {
				continue
			}
			t.Run(kind+", "+how, func(t *testing.T) {
				withBudget(t, 1, func(t *testing.T, x *fixture) {
					if relayed {
						x.expect(secrets, "list a b c") // so that the fill is not stalled too
						x.StallStatesAfter(2)
					}
					test(t, func(query string) *Watch { return open(x, "?watch=true&timeoutSeconds=60"+query) }, func(w *Watch) (got []string) {
						ending.end(x, w)
						for range 3 {
							if got = append(got, next(w, 1)...); slices.Contains(got, "closed") {
								return got
							}
						}
						t.Fatalf("the watch is still open after %q", got)
						return nil
					})
				})
			})
		}
	}
}

func TestEveryEndWithinTheInitialStateIs410(t *testing.T) {
	for _, query := range []string{"", "&allowWatchBookmarks=true"} {
		forEachEnding(t, func(t *testing.T, open func(string) *Watch, end func(*Watch) []string) {
			w := open(query)
			got := append(next(w, 1), end(w)...)
			if got = slices.DeleteFunc(got, func(e string) bool { return e == "ADDED b" }); !slices.Equal(got, []string{"ADDED a", "ERROR 410", "closed"}) {
				t.Errorf("with %q the watch gave %q", query, got)
			}
		})
	}
}

// Its client knows that the state is incomplete, and would take a bookmark for a place to resume from.
func TestStreamingListThatIsCutShortGetsNeither410NorABookmark(t *testing.T) {
	forEachEnding(t, func(t *testing.T, open func(string) *Watch, end func(*Watch) []string) {
		w := open(streaming)
		got := append(next(w, 1), end(w)...)
		if slices.ContainsFunc(got, func(e string) bool { return e == "ERROR 410" || e == "state ends" || e[0] == 'B' }) {
			t.Errorf("the watch gave %q", got)
		}
	})
}

func TestEndAfterTheInitialStateIsClean(t *testing.T) {
	for kind, open := range watchKinds {
		t.Run(kind, func(t *testing.T) {
			withBudget(t, 1, func(_ *testing.T, x *fixture) {
				w := open(x, "?watch=true")
				x.expectEvents(w, "ADDED a", "ADDED b", "ADDED c")
				w.Leave()
				x.expectEvents(w, "closed")
			})
		})
	}
}

func TestShutdownLeavesABookmarkToResumeFrom(t *testing.T) {
	withBudget(t, 1, func(_ *testing.T, x *fixture) {
		w := x.watch(secrets + "?watch=true&resourceVersion=4&allowWatchBookmarks=true&fieldSelector=metadata.name=a")
		x.Put(fake.Secret("a"), fake.Secret("b"))
		w.Leave()
		x.expectEvents(w, "MODIFIED a", "BOOKMARK 6", "closed")
	})
}

func TestRevokedWatchGetsNoChangeFromAfterItsLease(t *testing.T) {
	for kind, open := range watchKinds {
		t.Run(kind, func(t *testing.T) {
			withBudget(t, 1, func(_ *testing.T, x *fixture) {
				w := open(x, "?watch=true")
				x.expectEvents(w, "ADDED a", "ADDED b", "ADDED c")

				x.Deny()
				time.Sleep(reauthorizeAfter)
				x.Put(fake.Secret("a"), &corev1.Event{ObjectMeta: fake.Meta("a")})

				x.expectEvents(w, "ERROR 403", "closed")
			})
		})
	}
}

func TestBrokenUpstreamEndsAForwardedWatchWithoutAnError(t *testing.T) {
	withBudget(t, 1, func(t *testing.T, x *fixture) {
		w := x.watch(events + "?watch=true")
		x.expectEvents(w)
		x.EndWatches(proxy.Any, fake.ErrNoAnswer)
		if x.expectEvents(w, "closed"); w.Broken() == nil {
			t.Error("the watch does not say that it broke off")
		}
	})
}
