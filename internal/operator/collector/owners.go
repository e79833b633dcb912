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

// readingLifetime is how long one read of an owner serves all its dependents. Even an
// absence does not last, since a restore of etcd brings a UID back.
const readingLifetime = 2 * time.Second

// An ownerReader asks the cluster what has become of owners.
type ownerReader struct {
	observer *observer
	client   *client
	// once has a reading serve for ever. It is for a survey, which shows one moment.
	once bool

	mu       sync.Mutex // guards readings, and their fields until done is closed
	readings map[types.UID]map[claim]*reading
}

// A claim is where a dependent says that a UID is. Dependents may disagree, and one
// that is wrong must not speak for the others.
type claim struct {
	kind               schema.GroupVersionKind
	name               string
	dependentNamespace string
}

type reading struct {
	done    chan struct{}
	state   ownership.State
	err     error
	expires time.Time // zero until done
	// absent is the last answer that there was, which may be an earlier reading's.
	absent bool
}

// resolve fills in what the graph cannot say of o's owners. Where it leaves some Unknown or
// Unresolvable, it returns the reason that most calls for another attempt.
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

var urgency = map[Cause]int{Unresolved: 0, Pending: 1, Failed: 2}

func (r *ownerReader) state(ctx context.Context, o *ownership.Object, ref metav1.OwnerReference, expected ownership.State) (ownership.State, error) {
	c := claim{ownership.OwnerKind(ref), ref.Name, o.Namespace}
	monitors, kinds := r.observer.current()
	resource := kinds[c.kind]
	unresolvable := func(why string) (ownership.State, error) {
		return ownership.Unresolvable, &setback{
			cause: Unresolved, error: fmt.Errorf("its owner %s %s", ownership.OwnerName(ref), why), topic: c.kind.GroupKind().String() + " " + why,
		}
	}
	switch {
	case kinds == nil:
		return ownership.Unknown, errNotYet
	case resource == nil && r.wasAbsent(ref.UID, c):
		// A definition goes right after its last object, and the cascade must outlive it.
		return ownership.Absent, nil
	case resource == nil:
		return unresolvable("is of a kind that is not served in " + ref.APIVersion)
	case !r.observer.scope.hasResource(resource):
		return unresolvable("is of an ignored resource")
	case resource.Namespaced && o.Namespace == "":
		return unresolvable("is of a namespaced kind, which cannot own what is cluster-scoped")
	case len(content.IsPathSegmentName(ref.Name)) > 0:
		return unresolvable("has a name that no object can have")
	}
	if m := monitors[ownership.KindOf(resource)]; m != nil && m.loading() {
		return ownership.Unknown, errNotYet // or every dependent would cost a read at startup
	}

	at := address{resource: resource, name: ref.Name}
	if resource.Namespaced {
		at.namespace = o.Namespace
	}
	shared, isNew := r.join(ref.UID, c)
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

// read returns Solid, Waiting or Absent. Only the first may rest on a get that found
// something, which a gateway may have answered from before the owner was made again.
func (r *ownerReader) read(ctx context.Context, at address, uid types.UID, expected ownership.State) (_ ownership.State, err error) {
	var owner *ownership.Object
	if expected != ownership.Waiting {
		owner, err = r.client.get(ctx, at)
	}
	if expected == ownership.Waiting || owner != nil && (owner.UID != uid || owner.State() == ownership.Waiting) {
		owner, err = r.client.getUncached(ctx, at)
	}
	switch {
	case err != nil:
		return ownership.Unknown, err
	case owner == nil || owner.UID != uid:
		return ownership.Absent, nil
	case owner.State() == ownership.Waiting:
		return ownership.Waiting, nil
	default:
		return ownership.Solid, nil
	}
}

// join returns a reading that is under way or recent, or else a new one for the caller to finish.
func (r *ownerReader) join(uid types.UID, c claim) (_ *reading, isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.readings[uid][c]
	if old != nil && (r.once || old.expires.IsZero() || time.Now().Before(old.expires)) {
		return old, false
	}
	if r.readings[uid] == nil {
		r.readings[uid] = map[claim]*reading{}
	}
	r.readings[uid][c] = &reading{done: make(chan struct{}), absent: old != nil && old.absent}
	return r.readings[uid][c], true
}

func (r *ownerReader) finish(shared *reading, state ownership.State, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	shared.state, shared.err, shared.expires = state, err, time.Now()
	if err == nil {
		shared.absent = state == ownership.Absent
	}
	// A Waiting owner may be deleted again at any moment, to orphan what is left.
	if state != ownership.Waiting {
		shared.expires = shared.expires.Add(readingLifetime)
	}
	close(shared.done)
}

func (r *ownerReader) wasAbsent(uid types.UID, c claim) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.readings[uid][c]
	return old != nil && old.absent
}

// forget has the next dependent of an owner read it anew.
func (r *ownerReader) forget(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.readings, uid)
}

// prune forgets everything but the absences that some dependent still needs.
func (r *ownerReader) prune() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.readings, func(uid types.UID, claims map[claim]*reading) bool {
		maps.DeleteFunc(claims, func(_ claim, old *reading) bool { return !old.absent })
		return len(claims) == 0 || !r.observer.graph.HasDependents(uid)
	})
}
