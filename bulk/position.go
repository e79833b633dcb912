package bulk

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/bulkclient"
)

// A phase says whether a watch that broke now could go on without a gap.
type phase int

const (
	// beforeState has delivered nothing, and can start over.
	beforeState phase = iota
	// inState has delivered some of the initial state. That is in key order, so none
	// of its resourceVersions is one to resume from, and a second state would not
	// tell of the objects that were deleted in between.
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
			return
		}
	}
	p.phase, p.resourceVersion = following, object.GetResourceVersion()
}

// gap returns the error that a consumer must get if the watch cannot go on from p.
func (p *position) gap() error {
	switch {
	case p.phase == inState:
		return apierrors.NewResourceExpired("the watch broke before its initial state was complete; start again from the current state")
	case p.phase == unanchored, p.phase == following && p.resourceVersion == "":
		return apierrors.NewResourceExpired("the watch broke with no resourceVersion to resume from; start again from the current state")
	default:
		return nil
	}
}

// apply changes the options that a watch started with into those that go on from p.
func (p *position) apply(options *metav1.ListOptions) {
	if p.phase == following {
		options.ResourceVersion, options.ResourceVersionMatch, options.SendInitialEvents = p.resourceVersion, "", nil
	}
}
