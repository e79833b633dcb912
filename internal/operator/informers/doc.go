// Package informers shares informers among the users in one process.
//
// A user selects part of a kind: the union of some terms, in one form. The pool runs an
// informer for each term that no other covers, moves selections between informers as
// terms come and go, and stops an informer when nothing needs it.
//
// A Selection promises its handlers that they hear of an object's states in order and of
// none twice, that an object which moves between terms is never reported deleted, and that
// a move between informers loses nothing. As with any informer, a relist skips states. It
// promises its readers that they see every write that the pool was told of.
//
// All of that rests on resourceVersions being numbers that grow within one resource.
// Handlers never block an informer; like client-go's, their queues have no bound.
//
// Lock order: Pool.mu, kind.mu, then the locks of the runner and of listeners.
package informers
