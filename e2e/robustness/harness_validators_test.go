package robustness

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
)

// A promise names a validator.
type promise string

const (
	ordered         promise = "events are ordered"
	unique          promise = "nothing comes twice"
	noGap           promise = "there is no gap"
	genuine         promise = "every event happened"
	honestBookmarks promise = "bookmarks are honest"
	resumable       promise = "a watch can be resumed"
	trueState       promise = "a list equals the truth at its revision"
	wholeState      promise = "a watch that ends cleanly has had its whole state"
	fresh           promise = "a read is as fresh as it asked"
	neverRefused    promise = "a client with the right to read is not refused"

	watchesOutlastOutage promise = "open watches outlast an outage"
	staleReadsInOutage   promise = "stale reads are answered in an outage"
	promptFailure        promise = "consistent reads get a prompt 503 in an outage"
)

var validators = []struct {
	promise promise
	check   func(trial) error
}{
	{ordered, trial.ordered},
	{unique, trial.unique},
	{noGap, trial.noGap},
	{genuine, trial.genuine},
	{honestBookmarks, trial.honestBookmarks},
	{resumable, trial.resumable},
	{trueState, trial.trueState},
	{wholeState, trial.wholeState},
	{fresh, trial.fresh},
	{neverRefused, trial.neverRefused},
}

type violation struct {
	promise promise
	read    *read
	err     error
}

// violations checks every read against the truth.
func (h *history) violations() []violation {
	var found []violation
	for _, r := range h.soFar() {
		found = append(found, h.judge(r)...)
	}
	for _, o := range h.outages {
		found = append(found, o.violations()...)
	}
	return found
}

// judge returns the violations of a read in the epoch that it fits best.
func (h *history) judge(r *read) (fewest []violation) {
	for e := r.ended.epoch; e >= r.began.oldest; e-- {
		t := h.newTrial(r, e)
		var found []violation
		for _, v := range validators {
			if err := v.check(t); err != nil {
				found = append(found, violation{v.promise, r, fmt.Errorf("in epoch %d, %w", e, err)})
			}
		}
		if len(found) == 0 {
			return nil
		}
		if fewest == nil || len(found) < len(fewest) {
			fewest = found
		}
	}
	return fewest
}

// report fails the test with the first few violations of each promise in each fault.
func (h *history) report(t *testing.T) {
	t.Helper()
	const shown = 3
	counts := map[string]int{}
	for _, v := range h.violations() {
		heading := fmt.Sprintf("%q is broken (%s)", v.promise, h.faultAt(v.read.ended.Time))
		if counts[heading]++; counts[heading] <= shown {
			t.Errorf("%s: %v\n%s", heading, v.err, v.read)
		}
	}
	for heading, n := range counts {
		if n > shown {
			t.Errorf("%s in %d more reads", heading, n-shown)
		}
	}
}

// A trial is the check of one read against one epoch.
type trial struct {
	*read
	strikes  []strike
	epoch    int
	revision uint64 // the epoch's last
	timeline *timeline

	state page
	live  []event
	// The watch has come from one revision to another. changes is what it delivered
	// on the way, and due is what it should have.
	from, to     uint64
	changes, due []event
}

func (h *history) newTrial(r *read, e int) trial {
	t := trial{read: r, strikes: h.strikes, epoch: e, revision: h.epochs[e].revision, timeline: h.epochs[e].timelines[r.resource]}
	t.state, t.live = r.split()
	t.from = t.start()
	t.to = t.from
	for _, e := range t.live {
		if e.kind != watch.Bookmark {
			t.changes, t.to = append(t.changes, e), max(t.to, e.rv)
		}
	}
	t.due = t.timeline.events(r.selection, t.from, t.to)
	return t
}

// start returns the revision after which the watch must deliver every change.
func (t trial) start() uint64 {
	switch {
	case t.mode == resume:
		return t.rv
	case t.mode.state || len(t.live) == 0:
		return t.state.rv
	}
	// The server does not say where it began, but that was before its first event,
	// and before any write that was sent after it had answered.
	start := t.live[0].rv
	if t.live[0].kind != watch.Bookmark {
		start--
	}
	for _, e := range t.timeline.events(t.selection, t.began.finished, start) {
		if e.stamp > t.answered.stamp {
			return e.rv - 1
		}
	}
	return start
}

func (t trial) ordered() error {
	last := t.from
	for _, e := range t.changes {
		if e.rv < last {
			return fmt.Errorf("%s came after revision %d", e, last)
		}
		last = e.rv
	}
	if !slices.IsSortedFunc(t.state.objects, byKey) {
		return fmt.Errorf("the state is not in key order: %v", t.state.objects)
	}
	return nil
}

func (t trial) unique() error {
	keys, revisions := map[string]bool{}, map[uint64]bool{t.from: true}
	for _, o := range t.state.objects {
		if keys[o.key] {
			return fmt.Errorf("%s is in the state twice", o.key)
		}
		keys[o.key] = true
	}
	for _, e := range t.changes {
		if revisions[e.rv] {
			return fmt.Errorf("%s repeats a revision that the client had", e)
		}
		revisions[e.rv] = true
	}
	return nil
}

// noGap allows a watch to end anywhere, with 410 or otherwise, but not to skip a change and go
// on.
func (t trial) noGap() error {
	if missed := without(t.due, t.changes); len(missed) > 0 {
		return fmt.Errorf("it went from %d to %d without %s (%d missed in all)", t.from, t.to, missed[0], len(missed))
	}
	return nil
}

func (t trial) genuine() error {
	if t.garbled != nil {
		return t.garbled
	}
	for _, e := range t.changes {
		if happened := t.timeline.events(t.selection, e.rv-1, e.rv); !slices.Contains(happened, e) {
			return fmt.Errorf("it delivered %s where the truth has %v", e, happened)
		}
	}
	return nil
}

func (t trial) honestBookmarks() error {
	if !t.bookmarks && slices.ContainsFunc(t.events, func(e event) bool { return e.kind == watch.Bookmark }) {
		return errors.New("it sent a bookmark to a client that takes none")
	}
	if t.bookmarks && t.mode.watch && t.state.rv != 0 && !t.events[len(t.state.objects)].endsState {
		return errors.New("no bookmark marks the end of the state")
	}
	position := t.from
	for _, e := range t.live {
		if e.kind == watch.Bookmark {
			switch owed := t.timeline.events(t.selection, position, e.rv); {
			case e.rv < position:
				return fmt.Errorf("%s goes back from %d", e, position)
			case e.rv > t.revision:
				return fmt.Errorf("%s is beyond etcd's last revision, %d", e, t.revision)
			case len(owed) > 0:
				return fmt.Errorf("%s came before %s", e, owed[0])
			}
		}
		position = max(position, e.rv)
	}
	return nil
}

// resumable requires a resumed watch to go on with the very next change. It also requires a
// fault that explains each 410, or a gateway could keep every other promise by always sending
// 410.
func (t trial) resumable() error {
	if t.mode == resume && len(t.changes) > 0 && (len(t.due) == 0 || t.changes[0] != t.due[0]) {
		return fmt.Errorf("%s is not the next change after %d", t.changes[0], t.from)
	}
	if t.code != http.StatusGone || t.mayBeInState() {
		return nil
	}
	for _, s := range t.strikes {
		during := t.began.Before(s.until)
		fromBefore := t.mode.freshness == exactly && t.rv <= s.revision
		if s.losesHistory && s.from.Before(t.ended.Time) && (during || fromBefore) {
			return nil
		}
	}
	return errors.New("it got 410, although no fault had lost the history that it needed")
}

func (t trial) trueState() error {
	if t.state.rv == 0 {
		if t.accepted && !t.mode.watch {
			return errors.New("the list has no resourceVersion")
		}
		// Of a state that was cut short, each object must at least have existed.
		for _, o := range t.state.objects {
			if v := t.timeline.versionAt(o.key, o.rv); !t.matches(v) || v.object != o {
				return fmt.Errorf("%s was never in the selection", o)
			}
		}
		return nil
	}
	if t.state.rv > t.revision {
		return fmt.Errorf("the state at %d is beyond etcd's last revision, %d", t.state.rv, t.revision)
	}

	want := slices.DeleteFunc(t.timeline.state(t.selection, t.state.rv), func(o object) bool { return o.key <= t.after })
	if t.state.next != "" {
		want = want[:min(len(want), len(t.state.objects))]
	}
	if err := differences(t.state.objects, want); err != nil {
		return fmt.Errorf("the state at %d is wrong: %w", t.state.rv, err)
	}
	return nil
}

// mayBeInState reports whether a watch has had some of its initial state and nothing else, and
// its client is not waiting to be told of that state's end.
func (t trial) mayBeInState() bool {
	awaitsEnd := t.mode.sendInitialEvents == "true" && t.bookmarks
	return t.mode.watch && !awaitsEnd && len(t.state.objects) > 0 && t.state.rv == 0
}

// wholeState is what makes it safe for such a client to resume from its last object.
func (t trial) wholeState() error {
	if !t.mayBeInState() || t.code != 0 || t.hungUp || t.broken != nil {
		return nil
	}
	newest := slices.MaxFunc(t.state.objects, func(a, b object) int { return cmp.Compare(a.rv, b.rv) }).rv
	revisions := []uint64{newest}
	for _, e := range t.timeline.events(t.selection, newest, t.revision) {
		revisions = append(revisions, e.rv)
	}
	if !slices.ContainsFunc(revisions, func(rv uint64) bool { return differences(t.state.objects, t.timeline.state(t.selection, rv)) == nil }) {
		return fmt.Errorf("%v was never all of the selection", t.state.objects)
	}
	return nil
}

func (t trial) fresh() error {
	if t.mode == resume || t.from == 0 {
		return nil
	}
	switch t.mode.freshness {
	case consistent:
		if t.epoch < t.began.epoch {
			return errors.New("the answer is from before a restore that had finished")
		}
		if t.epoch == t.began.epoch && t.from < t.began.finished {
			return fmt.Errorf("it began at %d, although the write at %d had finished", t.from, t.began.finished)
		}
	case notOlderThan, exactly:
		if t.from < t.rv || t.from > t.rv && t.mode.freshness == exactly {
			return fmt.Errorf("it began at %d, and %d was asked for", t.from, t.rv)
		}
	case anyRevision:
	}
	return nil
}

// neverRefused allows only the errors after which a client tries again, and those of a
// kube-apiserver that has yet to read its RBAC rules.
func (t trial) neverRefused() error {
	if t.code == 0 || t.code == http.StatusGone || t.code == http.StatusTooManyRequests || t.code >= http.StatusInternalServerError {
		return nil
	}
	for _, s := range t.strikes {
		if s.startsServer && t.source == fromUpstream && !t.accepted && t.began.Before(s.until) && s.from.Before(t.ended.Time) {
			return nil
		}
	}
	return fmt.Errorf("it got %d", t.code)
}
