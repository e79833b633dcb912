package robustness

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// The events of the example's pods with app=web. Revision 15 is another pod's, and
// the restore goes back to 13.
var (
	addX    = event{kind: watch.Added, object: object{"a/x", 11, 1}}
	addY    = event{kind: watch.Added, object: object{"a/y", 12, 2}}
	updateX = event{kind: watch.Modified, object: object{"a/x", 13, 3}}
	updateY = event{kind: watch.Modified, object: object{"a/y", 14, 4}}
	leaveX  = event{kind: watch.Deleted, object: object{"a/x", 16, 3}}
	deleteY = event{kind: watch.Deleted, object: object{"a/y", 17, 4}}

	restoredX = event{kind: watch.Modified, object: object{"a/x", 14, 7}}
	restoredY = event{kind: watch.Modified, object: object{"a/y", 15, 8}}
)

func bookmark(rv uint64) event { return event{kind: watch.Bookmark, object: object{rv: rv}} }

func endOfState(rv uint64) event { return event{watch.Bookmark, object{rv: rv}, true} }

func second(n int64) time.Time { return time.Unix(n, 0) }

// An example is a small history that keeps every promise, with names for its reads.
type example struct {
	history
	list, firstPage, lastPage, watch, stream, unmarked, fromNow *read
	expired, afterRestore                                       *read
	held, stale, refused                                        *read // in the outage
}

func newExample() *example {
	before := newTimeline()
	put := func(t *timeline, o object, app string) {
		t.record(o.key, o.rv, &version{object: o, labels: labels.Set{"app": app}})
	}
	for _, e := range []event{addX, addY, updateX, updateY} {
		put(before, e.object, "web")
	}
	put(before, object{"a/z", 15, 5}, "db")
	put(before, object{"a/x", 16, 6}, "db")
	before.record("a/y", 17, nil)
	after := before.upTo(13)
	put(after, restoredX.object, "web")
	put(after, restoredY.object, "web")

	x := &example{}
	x.epochs = []*epoch{{map[resource]*timeline{pods: before}, 20}, {map[resource]*timeline{pods: after}, 20}}
	x.strikes = []strike{{name: "restore", from: second(100), until: second(110), losesHistory: true, revision: 15}}
	web := selection{resource: pods, labels: labels.Set{"app": "web"}.AsSelector(), fields: fields.Everything()}
	add := func(m mode, rv uint64, p page, events ...event) *read {
		at := moment{Time: second(1), finished: 12, stamp: 2}
		r := &read{request: plain(web, m), began: at, answered: at, ended: at, source: fromMirror, accepted: true, page: p, events: events}
		r.rv, r.bookmarks = rv, true
		x.add(r)
		return r
	}

	x.list = add(consistentList, 0, page{rv: 13, objects: []object{updateX.object, addY.object}})
	x.firstPage = add(notOlderList, 12, page{rv: 12, objects: []object{addX.object}, next: "token"})
	x.lastPage = add(nextPage, 12, page{rv: 12, objects: []object{addY.object}})
	x.lastPage.after = addX.key
	x.watch = add(resume, 12, page{}, updateX, updateY, bookmark(15), leaveX, deleteY, bookmark(20))
	x.stream = add(consistentStream, 0, page{}, addX, addY, endOfState(12), updateX)
	x.unmarked = add(staleWatch, 0, page{}, addX, addY, updateX, updateY)
	x.unmarked.bookmarks = false
	x.fromNow = add(watchFromNow, 0, page{}, updateX, updateY)

	x.expired = add(resume, 13, page{}, updateY)
	x.expired.code, x.expired.ended = http.StatusGone, moment{Time: second(105), epoch: 1}
	x.afterRestore = add(consistentList, 0, page{rv: 14, objects: []object{restoredX.object, addY.object}})
	x.afterRestore.began = moment{Time: second(105), epoch: 1, finished: 14}
	x.afterRestore.ended = x.afterRestore.began

	x.held = add(resume, 17, page{})
	x.held.ended.Time = second(10)
	x.stale = add(staleList, 0, page{rv: 11, objects: []object{addX.object}})
	x.refused = add(consistentList, 0, page{})
	x.refused.accepted, x.refused.code = false, http.StatusServiceUnavailable
	x.outages = []outage{{until: second(9), prompt: time.Second, open: []*read{x.held}, during: []*read{x.stale, x.refused}}}
	return x
}

func TestValidatorsAcceptASoundHistory(t *testing.T) {
	newExample().report(t)
}

var plantedBugs = []struct {
	name   string
	breaks promise
	plant  func(*example)
}{
	{"two events swap places", ordered, func(x *example) { x.watch.events = []event{updateY, updateX} }},
	{"a list is in the wrong order", ordered, func(x *example) { slices.Reverse(x.list.page.objects) }},

	{"an event is sent twice", unique, func(x *example) { x.watch.events = []event{updateX, updateX} }},
	{"a watch repeats its start", unique, func(x *example) { x.watch.events = []event{addY, updateX} }},
	{"a state has an object twice", unique, func(x *example) { x.stream.events = []event{addX, addX} }},

	{"an update is dropped", noGap, func(x *example) { x.watch.events = []event{updateX, leaveX} }},
	{"leaving the selection is not shown", noGap, func(x *example) { x.watch.events = []event{updateX, updateY, deleteY} }},
	{"a change is lost behind the state", noGap, func(x *example) { x.stream.events[3] = updateY }},
	{"a watch from now starts late", noGap, func(x *example) { x.fromNow.events = []event{updateY} }},
	{"410 comes only after the gap", noGap, func(x *example) { x.expired.events = []event{updateY, deleteY} }},

	{"an event is outside the selection", genuine, func(x *example) {
		x.watch.events[2] = event{kind: watch.Added, object: object{"a/z", 15, 5}}
	}},
	{"an event has the wrong type", genuine, func(x *example) { x.watch.events[0].kind = watch.Added }},
	{"a deletion has the content that left", genuine, func(x *example) { x.watch.events[3].stamp = 6 }},
	{"a watch runs on across a restore", genuine, func(x *example) { x.expired.events = []event{updateY, restoredY} }},
	{"an event cannot be decoded", genuine, func(x *example) { x.watch.garbled = errors.New("unexpected end of JSON input") }},

	{"a bookmark runs ahead of an event", honestBookmarks, func(x *example) { x.watch.events[2] = bookmark(16) }},
	{"a last bookmark hides an event", honestBookmarks, func(x *example) { x.watch.events = []event{updateX, bookmark(14)} }},
	{"a bookmark goes back", honestBookmarks, func(x *example) { x.watch.events[2] = bookmark(13) }},
	{"a bookmark is from the future", honestBookmarks, func(x *example) { x.watch.events[5] = bookmark(21) }},
	{"a bookmark was not asked for", honestBookmarks, func(x *example) { x.watch.bookmarks = false }},
	{"the end of the state is not marked", honestBookmarks, func(x *example) { x.stream.events = []event{addX, addY, updateX} }},

	{"a resumed watch starts late", resumable, func(x *example) { x.watch.events = x.watch.events[1:] }},
	{"a resumed watch starts early", resumable, func(x *example) { x.watch.rv = 13 }},
	{"410 comes before any fault", resumable, func(x *example) { x.watch.code = http.StatusGone }},
	{"410 comes of a fault that loses nothing", resumable, func(x *example) { x.strikes[0].losesHistory = false }},
	{"410 is for a revision after the fault", resumable, func(x *example) {
		x.expired.rv, x.expired.events, x.expired.began.Time, x.expired.ended.Time = 16, nil, second(120), second(121)
	}},

	{"a list lacks an object", trueState, func(x *example) { x.list.page.objects = x.list.page.objects[:1] }},
	{"a list has an old version", trueState, func(x *example) { x.list.page.objects[0] = addX.object }},
	{"a list claims a later revision", trueState, func(x *example) { x.list.page.rv = 14 }},
	{"a list is from the future", trueState, func(x *example) { x.list.page = page{rv: 21} }},
	{"a list has no revision", trueState, func(x *example) { x.list.page.rv = 0 }},
	{"a page skips an object", trueState, func(x *example) { x.firstPage.page.objects[0] = addY.object }},
	{"a streamed state lacks an object", trueState, func(x *example) { x.stream.events = x.stream.events[1:] }},
	{"an unmarked state lacks an object", trueState, func(x *example) { x.unmarked.events = []event{addX, updateX} }},
	{"a state that is cut short is made up", trueState, func(x *example) { x.stream.events = []event{{kind: watch.Added, object: object{"a/x", 12, 1}}} }},
	{"a mirror keeps what a restore undid", trueState, func(x *example) {
		x.afterRestore.mode, x.afterRestore.began.oldest = staleList, 1
		x.afterRestore.page.objects = []object{updateX.object, updateY.object}
	}},

	{"a watch ends cleanly within its state", wholeState, func(x *example) { x.unmarked.events = []event{{kind: watch.Added, object: updateX.object}} }},

	{"a consistent list misses a write", fresh, func(x *example) { x.list.began.finished = 14 }},
	{"a streaming list misses a write", fresh, func(x *example) { x.stream.began.finished = 13 }},
	{"a watch from now starts in the past", fresh, func(x *example) { x.fromNow.began.finished = 13 }},
	{"a list is older than was asked", fresh, func(x *example) { x.firstPage.rv = 13 }},
	{"a page is from another snapshot", fresh, func(x *example) { x.lastPage.page.rv = 13 }},
	{"a consistent list is from before a restore", fresh, func(x *example) {
		x.afterRestore.began.finished = 15
		x.afterRestore.page.objects = []object{updateX.object, updateY.object}
	}},

	{"a client gets 403", neverRefused, func(x *example) { x.watch.code = http.StatusForbidden }},
	{"a client gets 401", neverRefused, func(x *example) { x.watch.code = http.StatusUnauthorized }},

	{"an outage ends a watch", watchesOutlastOutage, func(x *example) { x.held.ended.Time = second(8) }},
	{"a stale list fails in an outage", staleReadsInOutage, func(x *example) { x.outages[0].during[1].mode = staleList }},
	{"a stale list waits in an outage", staleReadsInOutage, func(x *example) { x.stale.ended.Time = second(3) }},
	{"the 503 is late", promptFailure, func(x *example) { x.refused.ended.Time = second(3) }},
	{"the 503 is a 429", promptFailure, func(x *example) { x.refused.code = http.StatusTooManyRequests }},
	{"a consistent list is answered in an outage", promptFailure, func(x *example) { x.outages[0].during[1] = x.list }},
}

func TestValidatorsCatchPlantedBugs(t *testing.T) {
	var tested []promise
	for _, bug := range plantedBugs {
		tested = append(tested, bug.breaks)
		t.Run(bug.name, func(t *testing.T) {
			x := newExample()
			bug.plant(x)
			var broken []promise
			for _, v := range x.violations() {
				broken = append(broken, v.promise)
			}
			if !slices.Contains(broken, bug.breaks) {
				t.Errorf("the broken promises are %q, want %q among them", broken, bug.breaks)
			}
		})
	}
	for _, v := range validators {
		if !slices.Contains(tested, v.promise) {
			t.Errorf("no planted bug breaks %q", v.promise)
		}
	}
}

func TestOnlyACacheThatEqualsTheTruthHasConverged(t *testing.T) {
	state := []object{updateX.object, updateY.object}
	must(t, cached{synced: true, objects: []object{updateY.object, updateX.object}}.equals(state))

	for name, c := range map[string]cached{
		"never synced":          {objects: state},
		"missed a creation":     {synced: true, objects: state[:1]},
		"missed an update":      {synced: true, objects: []object{addX.object, updateY.object}},
		"missed a deletion":     {synced: true, objects: append([]object{{"a/w", 9, 9}}, state...)},
		"is from another epoch": {synced: true, objects: []object{updateX.object, {updateY.key, updateY.rv, 9}}},
	} {
		if c.equals(state) == nil {
			t.Errorf("a cache that %s passed", name)
		}
	}
}

func TestARunCannotPassWithoutEvidence(t *testing.T) {
	if coverageOf(nil).gaps() == nil {
		t.Error("a run with no reads passed")
	}
	reads := newExample().reads
	for _, r := range reads {
		r.source = fromUpstream
	}
	if c := coverageOf(reads); c[resume.name]+c[consistentList.name]+c[string(watch.Modified)] > 0 {
		t.Errorf("forwarded answers count as a mirror's: %v", c)
	}
}
