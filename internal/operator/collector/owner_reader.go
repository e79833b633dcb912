package collector

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// ownerReadLifetime is how long the result of one read of an owner is reused for its other
// dependents. Even "absent" expires, because restoring etcd from a backup brings a UID back.
const ownerReadLifetime = 2 * time.Second

// An ownerReader reads owners from the cluster to learn their State. The dependents of one owner
// share a read, so that a large cascade does not cost a read for each of them.
type ownerReader struct {
	observer *observer
	client   *client
	// neverExpire makes every read reusable. A dry run sets it, as it describes one moment.
	neverExpire bool

	mu    sync.Mutex // guards reads, and the fields of each until its done is closed
	reads map[types.UID]map[referenceTarget]*ownerRead
}

// A referenceTarget is where a dependent's reference says that an owner is. Two references to one
// UID may disagree, so reads are shared only among those with the same target. Otherwise one wrong
// reference would make the owner seem absent to the dependents whose references are right.
type referenceTarget struct {
	kind               schema.GroupVersionKind
	name               string
	dependentNamespace string
}

// An ownerRead is one read of an owner, in progress or finished.
type ownerRead struct {
	done    chan struct{}
	state   ownership.State
	err     error
	expires time.Time // zero until done
	// absent is whether the last read that succeeded found the owner absent. It is carried over
	// from earlier reads of the same target, for use once the owner's kind is no longer served.
	absent bool
}

// resolve replaces each of the states of o's owners, except Orphaning, with what the cluster says.
// If some are left Unknown or Unresolvable, it returns the most urgent of the reasons.
func (r *ownerReader) resolve(ctx context.Context, o *ownership.Object, states []ownership.State) (reason error) {
	for i, ref := range o.Owners {
		if states[i] == ownership.Orphaning {
			continue
		}
		var err error
		states[i], err = r.state(ctx, o, ref, states[i])
		if err != nil && (reason == nil || urgency[causeOf(err)] > urgency[causeOf(reason)]) {
			reason = err
		}
	}
	return reason
}

// urgency ranks the causes, so that an owner that a retry could read is not masked by one that is
// Unresolved, which is not retried on a timer.
var urgency = map[Cause]int{Unresolved: 0, Pending: 1, Failed: 2}

// state returns the state of the owner that ref, one of o's references, names. expected is its
// state according to the graph.
func (r *ownerReader) state(ctx context.Context, o *ownership.Object, ref metav1.OwnerReference, expected ownership.State) (ownership.State, error) {
	target := referenceTarget{ownership.OwnerKind(ref), ref.Name, o.Namespace}
	monitors, kinds := r.observer.current()
	resource := kinds[target.kind]
	// Ask this before wasSeenDeleted, or a drain could report the deletion and end between the two.
	draining := r.observer.isDraining(target.kind.GroupKind())
	unresolvable := func(why string) (ownership.State, error) {
		return ownership.Unresolvable, &retryError{
			cause: Unresolved, error: fmt.Errorf("its owner %s %s", ownership.OwnerName(ref), why), logKey: target.kind.GroupKind().String() + " " + why,
		}
	}
	switch {
	case kinds == nil:
		return ownership.Unknown, errOwnerNotSeenYet
	case resource == nil && (r.wasAbsent(ref.UID, target) || r.wasSeenDeleted(o, ref)):
		// A deleted CustomResourceDefinition goes right after its last object. The owner can
		// no longer be read, but it was seen to be gone, so its cascade can continue.
		return ownership.Absent, nil
	case resource == nil && draining:
		return ownership.Unknown, errOwnerNotSeenYet
	case resource == nil:
		return unresolvable("is of a kind that is not served in " + ref.APIVersion)
	case !r.observer.filter.hasResource(resource):
		return unresolvable("is of an ignored resource")
	case resource.Namespaced && o.Namespace == "":
		return unresolvable("is of a namespaced kind, which cannot own what is cluster-scoped")
	case len(content.IsPathSegmentName(ref.Name)) > 0:
		return unresolvable("has a name that no object can have")
	}
	// Wait for the first list of the owner's resource, which will probably have the owner.
	// Otherwise every dependent would cost a read when the collector starts.
	if m := monitors[ownership.KindOf(resource)]; m != nil && m.loading() {
		return ownership.Unknown, errOwnerNotSeenYet
	}

	at := address{resource: resource, name: ref.Name}
	if resource.Namespaced {
		at.namespace = o.Namespace
	}
	shared, isNew := r.join(ref.UID, target)
	if isNew {
		state, err := r.read(ctx, at, ref.UID, expected)
		r.finish(shared, state, err)
	}
	<-shared.done
	if shared.err != nil {
		return ownership.Unknown, fmt.Errorf("cannot read its owner %s: %w", ownership.OwnerName(ref), shared.err)
	}
	return shared.state, nil
}

// read asks the cluster about one owner, and returns Present, DeletingDependents or Absent.
//
// A gateway may answer a get with an outdated object. That is harmless if it shows the owner as
// Present, since nothing is deleted then. An object with another UID, or in foreground deletion,
// leads to deletions, so it is confirmed with a consistent list.
func (r *ownerReader) read(ctx context.Context, at address, uid types.UID, expected ownership.State) (_ ownership.State, err error) {
	var owner *ownership.Object
	if expected != ownership.DeletingDependents {
		owner, err = r.client.get(ctx, at)
	}
	if expected == ownership.DeletingDependents || owner != nil && (owner.UID != uid || owner.State() == ownership.DeletingDependents) {
		owner, err = r.client.getUncached(ctx, at)
	}
	switch {
	case err != nil:
		return ownership.Unknown, err
	case owner == nil || owner.UID != uid:
		return ownership.Absent, nil
	case owner.State() == ownership.DeletingDependents:
		return ownership.DeletingDependents, nil
	default:
		return ownership.Present, nil
	}
}

// join returns a read of the owner that is in progress or has not expired. If there is none it
// registers a new one, which the caller must carry out and pass to finish.
func (r *ownerReader) join(uid types.UID, target referenceTarget) (_ *ownerRead, isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.reads[uid][target]
	if old != nil && (r.neverExpire || old.expires.IsZero() || time.Now().Before(old.expires)) {
		return old, false
	}
	if r.reads[uid] == nil {
		r.reads[uid] = map[referenceTarget]*ownerRead{}
	}
	r.reads[uid][target] = &ownerRead{done: make(chan struct{}), absent: old != nil && old.absent}
	return r.reads[uid][target], true
}

// finish stores the result of a read, and wakes those who wait for it.
func (r *ownerReader) finish(shared *ownerRead, state ownership.State, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared.state, shared.err, shared.expires = state, err, time.Now()
	if err == nil {
		shared.absent = state == ownership.Absent
	}
	// A read that found a foreground deletion expires at once. The owner can be deleted again at
	// any moment with the orphan policy, and its remaining dependents must then stay.
	if state != ownership.DeletingDependents {
		shared.expires = shared.expires.Add(ownerReadLifetime)
	}
	close(shared.done)
}

// wasAbsent reports whether the last successful read of an owner, however old, found it absent.
func (r *ownerReader) wasAbsent(uid types.UID, target referenceTarget) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.reads[uid][target]
	return old != nil && old.absent
}

// wasSeenDeleted reports whether a watch has shown the deletion of the owner that ref names. While
// the owner's kind is still served, a watch of another version than ref's does not count: as in
// Kubernetes, the dependent then waits for its version to be served.
func (r *ownerReader) wasSeenDeleted(o *ownership.Object, ref metav1.OwnerReference) bool {
	watched := r.observer.deletions.find(o, ref)
	if watched == nil {
		return false
	}
	monitors, _ := r.observer.current()
	return watched.Version == ownership.OwnerKind(ref).Version || monitors[ownership.KindOf(watched)] == nil
}

// forget drops the reads of an owner, so that its next dependent reads it again.
func (r *ownerReader) forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.reads, uid)
}

// prune drops every read except those that found an owner absent which still has dependents.
// wasAbsent needs those.
func (r *ownerReader) prune() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.reads, func(uid types.UID, byTarget map[referenceTarget]*ownerRead) bool {
		maps.DeleteFunc(byTarget, func(_ referenceTarget, old *ownerRead) bool { return !old.absent })
		return len(byTarget) == 0 || !r.observer.graph.HasDependents(uid)
	})
}
