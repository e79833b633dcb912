package robustness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	fromMirror   = "mirror"
	fromUpstream = "upstream"
)

// A read is one request with its whole answer. It does not change once it is in a history.
type read struct {
	request
	client, replica        string
	began, answered, ended moment // answered is when the headers came

	source   string
	accepted bool // the list arrived whole, or the watch opened
	page     page
	events   []event

	// How it ended. With none of these, the server ended it cleanly.
	code    int // of a refusal or an ERROR event
	message string
	hungUp  bool
	broken  error // the connection
	garbled error // what arrived could not be decoded
}

// A page is a list, or a part of one.
type page struct {
	rv      uint64
	objects []object
	next    string // the continue token
}

// split returns the state that an answer began with, and the events after it. The
// state's rv is 0 if there is none, or if the answer ended before it was sure to be whole.
func (r *read) split() (state page, live []event) {
	if !r.mode.watch || !r.mode.state {
		return r.page, r.events
	}
	live = r.events
	for ; len(live) > 0 && live[0].kind == watch.Added; live = live[1:] {
		state.objects = append(state.objects, live[0].object)
	}
	if !r.bookmarks {
		// Without a bookmark to end the initial state, objects that were added later look like part of
		// it. Together they are the state just before the first event that is not ADDED.
		slices.SortStableFunc(state.objects, byKey)
	}
	switch {
	case len(live) == 0:
	case live[0].endsState:
		state.rv, live = live[0].rv, live[1:]
	default:
		state.rv = live[0].rv - 1
	}
	return state, live
}

// positions returns the revisions that the answer lets its client resume from, in order.
func (r *read) positions() []uint64 {
	var positions []uint64
	state, live := r.split()
	if state.rv != 0 && (!r.mode.watch || r.bookmarks) {
		positions = append(positions, state.rv)
	}
	for _, e := range live {
		positions = append(positions, e.rv)
	}
	return positions
}

func (r *read) outcome() string {
	switch {
	case r.code != 0:
		return fmt.Sprintf("%d %q", r.code, r.message)
	case r.garbled != nil:
		return "garbled: " + r.garbled.Error()
	case r.hungUp:
		return "the client hung up"
	case r.broken != nil:
		return "broken: " + r.broken.Error()
	default:
		return "a clean end"
	}
}

func (r *read) String() string {
	return fmt.Sprintf("%s to %s, %s on the %s gateway: %s; source %q, %d items, %d events, then %s",
		r.began.Format(clock), r.ended.Format(clock), r.client, r.replica, r.request, r.source, len(r.page.objects), len(r.events), r.outcome())
}

// clock is the time of day as the gateways' logs give it.
const clock = "15:04:05.000"

// A strike is one fault, from its start until the gateways had recovered.
type strike struct {
	name         string
	from, until  time.Time
	losesHistory bool   // so a watch may get 410
	startsServer bool   // so a forwarded read may be refused
	revision     uint64 // etcd's at the end
}

// A history is all that happened in a run. Only add may be called concurrently.
type history struct {
	strikes []strike
	outages []outage
	epochs  []*epoch // set when the run is over

	mu    sync.Mutex // guards reads
	reads []*read
}

func (h *history) add(r *read) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.reads = append(h.reads, r)
}

// soFar returns the reads that have ended.
func (h *history) soFar() []*read {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.reads)
}

// faultAt names the last fault that had begun by then.
func (h *history) faultAt(at time.Time) string {
	for _, s := range slices.Backward(h.strikes) {
		if !s.from.After(at) {
			return s.name
		}
	}
	return "no fault"
}

// save writes the history out for a person to read.
func (h *history) save(t *testing.T) {
	var text strings.Builder
	for _, s := range h.strikes {
		fmt.Fprintf(&text, "%s to %s, fault: %s\n", s.from.Format(clock), s.until.Format(clock), s.name)
	}
	for _, r := range slices.SortedFunc(slices.Values(h.soFar()), func(a, b *read) int { return a.began.Compare(b.began.Time) }) {
		fmt.Fprintf(&text, "%s\n\t%v %v\n", r, r.page, r.events)
	}
	for i, e := range h.epochs {
		for _, r := range resources {
			fmt.Fprintf(&text, "the truth of %s in epoch %d:\n\t%v\n", r.Resource, i, e.timelines[r].events(all(r), 0, e.revision))
		}
	}
	must(t, os.WriteFile(filepath.Join(t.ArtifactDir(), "history.txt"), []byte(text.String()), 0o600))
}
