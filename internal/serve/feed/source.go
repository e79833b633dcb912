package feed

import (
	"context"
	"errors"
	"time"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/mirror"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A Source is what a get, list or watch is answered from: a feed, the part of a resource
// that is in a view, or the copy in kubefan node.
//
// A read first waits until the source is fresh, and then takes an object or a snapshot.
// A watch subscribes from that snapshot, unless it has no initial state and so resumes.
//
// The methods fail with mirror.ErrClosed if the source has been replaced, so that it is
// worth opening it again. Other errors are statuses for the caller, unless a method says otherwise.
type Source interface {
	// WaitFresh blocks until the source has the state that a read asks for. If the upstream
	// is there but gives no proof of that in time, the error is ErrUnproven.
	WaitFresh(context.Context, Freshness) error
	// Get returns the object with a key, or nil.
	Get(key string) (*wire.Object, error)
	// Snapshot returns what a selector selects. It fails with reason Expired if the read
	// asks for an exact state that the source no longer has.
	Snapshot(*selector.Selector, Freshness) (Snapshot, error)
	// Subscribe follows the changes after a snapshot of the same selector. wake is as in
	// mirror.Mirror.Subscribe.
	Subscribe(s *selector.Selector, after Snapshot, wake func()) (Subscription, error)
	// Resume follows the changes after a state that the client already holds, or does not
	// want. It fails with reason Expired if the source cannot give all of them.
	Resume(ctx context.Context, s *selector.Selector, after Freshness, wake func()) (Subscription, error)

	// UnchangedSince reports whether nothing that a selector selects has changed after t.
	UnchangedSince(s *selector.Selector, t time.Time) bool
	// Warnings returns the values of the Warning headers of an answer.
	Warnings() []string
}

// A Freshness says which state a read is of, or which state a watch starts from.
type Freshness struct {
	Match Match
	// RV is the resourceVersion of NotOlderThan and Exact.
	RV uint64
	// Arrived is when the read did. Current reflects the writes that had finished by then.
	Arrived time.Time
	// Selector selects all that the read is about, so that no more need be proven. nil is everything.
	Selector *selector.Selector
	// OneOfMany says that many other reads of the resource arrived with this one, and will need proofs next.
	OneOfMany bool
	// OpensWatch says that the read will last, so that its start may wait for other readers.
	OpensWatch bool
	// ForBookmark says that the read has been answered, and only wants its watch to make progress.
	// A proof of the state alone is of no use for that.
	ForBookmark bool

	// Bypass, if set, lets a source have the read answered elsewhere when that is sooner
	// than a proof. It reports whether it has arranged that, and must then call done when
	// the answer is complete. WaitFresh then returns nil, though the source is not fresh.
	// Unless rv is zero, any state that is not older than it is fresh enough.
	Bypass func(rv uint64, done func()) bool
}

// A Match is one of Kubernetes' meanings of a request's resourceVersion.
type Match int

// The kinds of state that a read can ask for.
const (
	Current      Match = iota // one that reflects every finished write
	Any                       // whatever the source holds
	NotOlderThan              // the one at RV, or a later one
	Exact                     // the one at RV
)

// ErrUnproven is the 503 of a read for which the upstream, although it is there, gave no proof in time.
var ErrUnproven = upstream.Unavailable(errors.New("the mirror could not be proven fresh"))

// A Snapshot is one state of some of a source's objects.
type Snapshot struct {
	*mirror.Snapshot
	// ResourceVersion is what the client is told of the state. In a view that need not be
	// the RV of the mirror's snapshot.
	ResourceVersion uint64
	// OnePage is set if no later request could name this state, so a list must give all of it.
	OnePage bool
}

// A Subscription is the changes to some of a source's objects. It must be closed.
type Subscription struct {
	*mirror.Subscription
	// After is the resourceVersion of the state that the changes follow.
	After uint64
	// BookmarkTemplate is an empty object of the resource, from which bookmarks are made.
	BookmarkTemplate []byte
	// Unordered is set if an old object can appear at any time, as in a view. The RV of an
	// event then only counts the events, and must not reach the client. Objects keep their
	// own resourceVersions, and there is none to put in a bookmark.
	Unordered bool
}
