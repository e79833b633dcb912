package bulk

import (
	"crypto/sha256"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/bulk/bulkclient"
)

// catchUpTimeout ends the wait for more of a state that has shrunk, on a server that
// does not mark its end.
const catchUpTimeout = 30 * time.Second

// A phase says whether a watch that broke now could go on without a gap.
type phase int

const (
	// beforeState has delivered nothing, and can start over.
	beforeState phase = iota
	// inState has delivered some of the initial state. That is in key order, so none
	// of its resourceVersions is one to resume from, and a second state does not tell
	// of the objects that were deleted in between. See catchUp.
	inState
	// unanchored started from "now" with no initial state, and has not heard when that was.
	unanchored
	// following has delivered every change up to its resourceVersion.
	following
)

// A position is how far a watch has got.
type position struct {
	phase           phase
	resourceVersion string
	// awaitsMarker is set if the initial state ends with an annotated bookmark for
	// certain. Otherwise the server may be too old to send one.
	awaitsMarker bool

	// These describe what has been delivered of the initial state.
	stateEvents int
	stateDigest [sha256.Size]byte
}

func startOf(options *metav1.ListOptions) position {
	switch {
	case bulkclient.StartsWithState(options):
		return position{phase: beforeState, awaitsMarker: options.SendInitialEvents != nil}
	case options.ResourceVersion == "" || options.ResourceVersion == "0":
		return position{phase: unanchored}
	default:
		return position{phase: following, resourceVersion: options.ResourceVersion}
	}
}

// advance moves past an event that is not an Error.
func (p *position) advance(event watch.EventType, object metav1.Object) {
	if p.phase == beforeState || p.phase == inState {
		isMarker := event == watch.Bookmark && object.GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true"
		if !isMarker && (p.awaitsMarker || event == watch.Added) {
			p.phase = inState
			p.stateEvents++
			p.stateDigest = sha256.Sum256(fmt.Append(p.stateDigest[:], []string{
				string(event), object.GetNamespace(), object.GetName(), string(object.GetUID()), object.GetResourceVersion(),
			}))
			return
		}
	}
	p.phase, p.resourceVersion = following, object.GetResourceVersion()
}

// isLost reports whether no stream can go on from p.
func (p *position) isLost() bool {
	return p.phase == unanchored || p.phase == following && p.resourceVersion == ""
}

// catchUp reads from a new initial state as much as was delivered of the last one,
// and reports whether that part is the same. If so, the consumer has had exactly the
// start of the new state, and the rest of the stream completes it.
func (p *position) catchUp(stream watch.Interface) bool {
	replay := position{phase: beforeState, awaitsMarker: p.awaitsMarker}
	for replay.stateEvents < p.stateEvents && replay.phase != following {
		select {
		case event := <-stream.ResultChan():
			object, ok := event.Object.(metav1.Object)
			if !ok {
				return false
			}
			replay.advance(event.Type, object)
		case <-time.After(catchUpTimeout):
			return false
		}
	}
	return replay == *p
}

// apply changes the options that a watch started with into those that go on from p.
func (p *position) apply(options *metav1.ListOptions) {
	if p.phase == following {
		options.ResourceVersion, options.ResourceVersionMatch, options.SendInitialEvents = p.resourceVersion, "", nil
	}
}
