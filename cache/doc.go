// Package cache is a controller-runtime cache with a filter per watch, shared informers and
// read-your-writes. It needs no gateway.
//
// To use it, set [New] and [NewClient] in a manager's options. Nothing else has to change:
//
//	manager.New(config, manager.Options{NewCache: cache.New, NewClient: cache.NewClient})
//
// A [Scope] then gives a controller its own filters, namespaces, client and sync state. Watches
// that one informer covers share it, whichever scopes they are in.
//
// A read through the manager's client or a scope's reflects every write that any of those clients
// finished before it. Writes by other processes arrive with the watch, as usual. A read that the
// filters do not cover goes to the server, or fails with a [NotCoveredError]. It is never answered
// from only some of the objects. The selectors and namespaces in controller-runtime's cache options
// limit every scope.
//
// The main hazard is that an object which leaves a filter looks deleted to handlers, while a Get
// still finds it on the server. A reconciler that must not act on such an object passes
// [OnlyWatched].
//
// [Builder.References] watches just the objects that others name, such as the Secrets that users
// choose. A scope can have credentials of its own, and the cluster then decides what its controller
// may do. That does not confine hostile code, since all scopes share one process.
//
// [FakeScope] is for a reconciler's unit tests.
package cache
