package access

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
)

// The Node authorizer lets a node read, by name, the Secrets and ConfigMaps that its pods refer to.
// The gateway has a graph of the same references. When a pod is deleted, that tells which of the
// node's leases to review. When a pod is created, it spares a review for each of the pod's objects.

// A reference says that a pod on a node refers to an object.
type reference struct {
	node            string
	resource        schema.GroupResource
	namespace, name string
}

// A Graph knows the references of the cluster's pods.
type Graph interface {
	// Refers reports whether something on a node refers to an object, and when that was last known to
	// be so. It reports false if the cluster's pods are not being watched at the moment.
	Refers(ctx context.Context, node string, resource schema.GroupResource, namespace, name string) (asOf time.Time, refers bool)
}

// UseGraph lets a graph stand in for reviews. It must be called before Run, if at all.
func (c *Controller) UseGraph(g Graph) { c.graph = g }

// NodeGrants yields soon after a node has been granted a lease that rests on a reference. Only
// then is it worth having a graph.
func (c *Controller) NodeGrants() <-chan struct{} { return c.nodeGrants }

// restsOnGraph reports whether a check may have been allowed for what a node's pods
// refer to, and may be for a watch. The Node authorizer allows those only by name.
func (c check) restsOnGraph() bool {
	t := c.common.Value()
	return c.name != "" && NodeName(c.user) != "" && t.group == "" && t.subresource == "" && (t.resource == "secrets" || t.resource == "configmaps")
}

func (c check) reference() reference {
	t := c.common.Value()
	return reference{NodeName(c.user), schema.GroupResource{Group: t.group, Resource: t.resource}, t.namespace, c.name}
}

// Lose has a node's leases on an object reviewed, now and once more shortly after, since no
// pod on the node refers to it any longer. It does not block.
func (c *Controller) Lose(node string, resource schema.GroupResource, namespace, name string) {
	lost := reference{node, resource, namespace, name}
	c.nodeLosses.set(lost, time.Now())
	invalidate := func() {
		c.invalidate(c.index.find(subject{name: nodeUserPrefix + node}, namespace), func(asked check) bool { return asked.reference() == lost })
	}
	invalidate()
	time.AfterFunc(authorizerLag, invalidate)
}

// LoseUnless has the leases reviewed that may rest on a reference which is not there.
func (c *Controller) LoseUnless(refers func(node string, resource schema.GroupResource, namespace, name string) bool) {
	c.invalidate(c.index.find(subject{user.NodesGroup, true}, ""), func(asked check) bool {
		r := asked.reference()
		lost := asked.restsOnGraph() && !refers(r.node, r.resource, r.namespace, r.name)
		if lost {
			c.nodeLosses.set(r, time.Now())
		}
		return lost
	})
}

// A nodeRead is a kind of read that the Node authorizer allows a caller for all that its pods refer to, or for none.
type nodeRead struct {
	caller         digest
	verb, resource string
}

func (q *inquiry) nodeReadOf(asked check) nodeRead {
	t := asked.common.Value()
	return nodeRead{q.caller.id, t.verb, t.resource}
}

// noteNodeRead is told of each check that the cluster has allowed.
func (q *inquiry) noteNodeRead(allowed check, reason string) {
	if allowed.restsOnGraph() && reason == "" { // the Node authorizer gives none
		q.controller.nodeReads.set(q.nodeReadOf(allowed), q.grant.asked)
	}
}

// mayUseGraph reports whether the graph could spare the review of a check. With a webhook it cannot,
// since that may allow one name and deny another.
func (c *Controller) mayUseGraph(asked check) bool {
	return c.graph != nil && asked.restsOnGraph() && c.rbac.isOnlyAuthorizer()
}

// precedent returns when the Node authorizer last allowed a read of the kind of a check, and whether that still counts.
func (q *inquiry) precedent(asked check) (seen time.Time, counts bool) {
	c := q.controller
	seen = c.nodeReads.get(q.nodeReadOf(asked))
	return seen, time.Since(seen) < c.options.ReauthorizeAfter/2 && c.rbac.watchedSince(seen)
}

// awaitFirstNodeRead waits for a review that may set the precedent for a check, since a kubelet opens
// its watches all at once. If none is under way, others wait for this check until done is called.
func (q *inquiry) awaitFirstNodeRead(ctx context.Context, asked check) (done func()) {
	c, kind := q.controller, q.nodeReadOf(asked)
	if !c.mayUseGraph(asked) {
		return func() {}
	} else if _, counts := q.precedent(asked); counts {
		return func() {}
	}
	reviewed := make(chan struct{})
	if first, underWay := c.firstNodeReads.LoadOrStore(kind, reviewed); underWay {
		select {
		case <-first.(chan struct{}):
		case <-ctx.Done():
		}
		return func() {}
	}
	return func() {
		c.firstNodeReads.Delete(kind)
		close(reviewed)
	}
}

// allowedByGraph reports whether a check needs no review, because the graph gives the node that
// object and the Node authorizer has recently allowed it such a read. It also returns the time of
// the older of those two facts.
func (q *inquiry) allowedByGraph(ctx context.Context, asked check) (seen time.Time, allowed bool) {
	if !q.controller.mayUseGraph(asked) {
		return seen, false
	}
	seen, counts := q.precedent(asked)
	if !counts {
		return seen, false
	}
	r := asked.reference()
	asOf, refers := q.controller.graph.Refers(ctx, r.node, r.resource, r.namespace, r.name)
	if asOf.Before(seen) {
		seen = asOf
	}
	return seen, refers && time.Since(seen) < q.controller.options.ReauthorizeAfter/2
}

// times are when some things last happened. The zero value works, and is safe for concurrent use.
type times[K comparable] struct {
	mu    sync.Mutex // guards byKey
	byKey map[K]time.Time
}

func (t *times[K]) set(key K, at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[K]time.Time{}
	}
	t.byKey[key] = at
}

// get returns zero for what has not happened, or has been forgotten.
func (t *times[K]) get(key K) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byKey[key]
}

func (t *times[K]) forget(before time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byKey, func(_ K, at time.Time) bool { return at.Before(before) })
}
