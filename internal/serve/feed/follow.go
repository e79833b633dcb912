package feed

import (
	"context"
	"errors"
	"io"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Follower keeps a copy of some objects from the upstream's watches of them. Follow
// calls its methods one at a time. An error from one of them ends the watch.
type Follower interface {
	// Opened is called when a watch has opened.
	Opened()
	// Collect takes one object of an initial state.
	Collect(*wire.Object)
	// Replace takes the bookmark that ends an initial state. The objects that were
	// collected on this watch are the whole state at its resourceVersion. warnings are the
	// values of the upstream's Warning headers.
	Replace(bookmark *wire.Object, warnings []string) error
	// Apply takes a change or a bookmark that follows the state.
	Apply(watch.EventType, *wire.Object) error
	// Ended is told why a watch ended or did not open, which is io.EOF for a clean end. It
	// pauses for as long as it sees fit, and then says whether to open another. That one
	// starts after rv or, if that is zero, with a new initial state.
	Ended(err error) (rv uint64, again bool)
}

var errCutShort = errors.New("the watch ended before its initial state did")

// Follow opens one watch after another, for as long as the follower asks for that.
// The first starts with an initial state.
func Follow(ctx context.Context, client *upstream.Client, of upstream.Selection, f Follower) {
	for rv, again := uint64(0), true; again; {
		rv, again = f.Ended(followOnce(ctx, client, of, rv, f))
	}
}

func followOnce(ctx context.Context, client *upstream.Client, of upstream.Selection, rv uint64, f Follower) error {
	s, err := client.Watch(ctx, of, rv, 0)
	if err != nil {
		return err
	}
	defer s.Close()
	f.Opened()

	for inState := rv == 0; err == nil; {
		var event wire.Event
		var o *wire.Object
		switch event, o, err = s.Next(); {
		case inState && errors.Is(err, io.EOF):
			err = errCutShort
		case err != nil:
		case !inState:
			err = f.Apply(event.Type, o)
		case event.EndsInitialEvents():
			inState, err = false, f.Replace(o, s.Header.Values("Warning"))
		case event.Type == watch.Added:
			f.Collect(o)
		}
	}
	return err
}

// EndedCleanly reports whether a watch that ended with err can be resumed with no
// fear that the upstream has been away meanwhile.
func EndedCleanly(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, upstream.ErrSilent)
}
