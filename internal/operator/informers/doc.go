// Package informers shares informers among the users in one process. Packages cache and gc are
// built on it.
//
// A user asks a [Pool] for a [Selection]: the objects of one kind that match any of some terms. A
// [Term] is a filter that one list and watch could serve. The pool runs an informer for each term
// that no other term covers, and serves narrower terms from it by filtering in memory. As users
// come and go it moves terms between informers, and it stops an informer when nothing needs it.
//
// # What is promised
//
//   - A selection's handlers receive an object's states in order, and none of them twice.
//   - An object that moves from one term of a selection to another is not reported deleted. If the
//     server refuses the other term's informer, it is reported as a DeletedFinalStateUnknown.
//   - A forbidden term holds up neither the other terms nor the reads that they can answer.
//   - Moving a term between two working informers loses no event.
//   - Get and List reflect every write that was reported to [Pool.Wrote] before they began.
//   - An informer serves a selection of another [Identity] only while the cluster's reviews allow
//     that identity the same watch.
//   - A slow handler delays no informer and no other handler.
//
// # What is not
//
// A relist skips the states in between, as with any informer. So does a move away from an informer
// that is failing or far behind. As in client-go, a handler's queue has no bound.
//
// # The main hazard
//
// Each informer has its own watch, so two informers of one kind are seldom at the same point in its
// history. Whatever combines them has to compare revisions first: moving a term (handover.go),
// deciding that an object has left a selection (removal.go), and showing a write to readers early
// (overlay.go). All of this needs resourceVersions that are numbers and grow within one resource,
// as kube-apiserver's do. With others a single term still works, but reads may be stale.
//
// # The path of an event
//
// A reflector passes the event to an informer (stream.go), which stores it (informer.go). Each
// subscription to that informer applies its term's filter (subscription.go). The selection updates
// its members (selection.go), and queues a call for each handler (listener.go). Which informers
// run, and which one serves each subscription, is decided in plan.go.
//
// Lock order: Pool.mu, kind.mu, then the locks of the runner and of listeners.
package informers
