package access

import (
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kubefan/kubefan/internal/kube/wakeup"
)

// nodeLossInterval spaces the passes over all leases, since pods go all the time.
const nodeLossInterval = 250 * time.Millisecond

// A nodeLoss says that no pod on a node refers to an object any longer, so that the
// Node authorizer may have stopped allowing the node to read it.
type nodeLoss struct {
	node            string
	resource        schema.GroupResource
	namespace, name string
}

// nodeLosses are the recent ones.
type nodeLosses struct {
	added wakeup.Signal

	mu      sync.Mutex        // guards the fields below
	pending map[nodeLoss]bool // those that are yet to be acted on
	recent  map[nodeLoss]time.Time
}

// Lose has a node's leases on an object reviewed, now and once more shortly after.
// It does not block.
func (c *Controller) Lose(node string, resource schema.GroupResource, namespace, name string) {
	loss := nodeLoss{node, resource, namespace, name}
	c.nodeLosses.remember(loss)
	c.nodeLosses.add(loss)
	time.AfterFunc(authorizerLag, func() { c.nodeLosses.add(loss) })
}

// LoseUnless has the leases reviewed that may rest on a reference which is not there.
func (c *Controller) LoseUnless(refers func(node string, resource schema.GroupResource, namespace, name string) bool) {
	go c.reviewAll(c.leases.invalidate(func(asked check) bool {
		l := asked.asLoss()
		lost := asked.restsOnGraph() && !refers(l.node, l.resource, l.namespace, l.name)
		if lost {
			c.nodeLosses.remember(l)
		}
		return lost
	}))
}

func (c check) asLoss() nodeLoss {
	t := c.common.Value()
	return nodeLoss{NodeName(c.user), schema.GroupResource{Group: t.group, Resource: t.resource}, t.namespace, c.name}
}

func (n *nodeLosses) add(loss nodeLoss) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pending == nil {
		n.pending = map[nodeLoss]bool{}
	}
	n.pending[loss] = true
	n.added.Raise()
}

func (n *nodeLosses) take() map[nodeLoss]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	pending := n.pending
	n.pending = nil
	return pending
}

func (n *nodeLosses) remember(loss nodeLoss) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.recent[loss] = time.Now()
}

func (n *nodeLosses) includes(loss nodeLoss) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return !n.recent[loss].IsZero()
}

func (n *nodeLosses) forget(before time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.DeleteFunc(n.recent, func(_ nodeLoss, at time.Time) bool { return at.Before(before) })
}

func (c *Controller) followNodeLosses(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.nodeLosses.added:
		}
		lost := c.nodeLosses.take()
		go c.reviewAll(c.leases.invalidate(func(asked check) bool { return lost[asked.asLoss()] }))
		time.Sleep(nodeLossInterval)
	}
}

// NodeGrants yields soon after a node has been granted a lease that a nodeLoss could
// take away. Only then is it worth finding such losses.
func (c *Controller) NodeGrants() <-chan struct{} { return c.nodeGrants }

// restsOnGraph reports whether a check may have been allowed for what a node's pods
// refer to, and may be for a watch. The Node authorizer allows those only by name.
func (c check) restsOnGraph() bool {
	resource := c.common.Value().resource
	return c.name != "" && NodeName(c.user) != "" && (resource == "secrets" || resource == "configmaps")
}
