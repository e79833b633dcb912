// Package collector is a garbage collector for owner references. It watches every resource, and
// makes the writes that the rules in package ownership call for. Package gc is its public API.
//
// It promises to delete an object only when every owner is gone or in foreground deletion, or, if
// asked to, when its namespace is terminating. It lets an orphan or foreground deletion finish only
// when it has seen every dependent that was written before that deletion. A restart loses nothing but
// the evidence that the objects of a deleted CustomResourceDefinition are gone.
//
// It does not promise progress. While a resource cannot be read, orphan and foreground deletions
// wait, and an object stays if one of its owners cannot be looked up. It knows nothing of the
// objects of a resource that it was told to ignore.
//
// The main hazard is acting on an informer that is behind the cluster, since a deletion cannot be
// undone. There are three guards against that:
//
//   - An owner counts as gone only when a read from the cluster says so (ownerReader). An
//     informer's delete event is only a reason to make that read, unless the owner's kind is no
//     longer served (watchedDeletions).
//   - Each write has the UID and the resourceVersion that it was decided on as preconditions
//     (client.apply). The delete of a collection in a terminating namespace can have none, and is
//     limited to the names that were listed.
//   - A finalizer is removed only after a catch-up: a wait until every informer has delivered all
//     that was written before the wait began (catchUp).
//
// # How the work flows
//
// The observer fills an ownership.Graph from informers, and each change puts the objects that it
// may affect on the queue. A worker then makes an attempt on one object: it looks only at the
// object's present state, and makes at most one write to it. That write comes back as an informer
// event, which queues whatever is next in the cascade. An attempt that needs a catch-up ends, and
// the catchUpScheduler queues the object again when there has been one. An attempt that fails is
// queued again by the retryTracker.
package collector
