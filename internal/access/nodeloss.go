package access

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// nodeLossInterval spaces the passes over all leases, since pods go all the time.
const nodeLossInterval = 250 * time.Millisecond

// A NodeLoss says that no pod on a node refers to an object any longer, so that the
// Node authorizer may have stopped allowing the node to read it.
type NodeLoss struct {
	Node            string
	Resource        schema.GroupResource
	Namespace, Name string
}

// nodeLosses are those that are yet to be acted on.
type nodeLosses struct {
	added chan struct{} // has room for one

	mu  sync.Mutex // guards set
	set map[NodeLoss]bool
}

// Lose has a node's leases on an object reviewed, now and once more shortly after.
// It does not block.
func (c *Controller) Lose(loss NodeLoss) {
	c.nodeLosses.add(loss)
	time.AfterFunc(authorizerLag, func() { c.nodeLosses.add(loss) })
}

func (n *nodeLosses) add(loss NodeLoss) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.set == nil {
		n.set = map[NodeLoss]bool{}
	}
	n.set[loss] = true
	raise(n.added)
}

func (n *nodeLosses) take() map[NodeLoss]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	set := n.set
	n.set = nil
	return set
}

func (c *Controller) followNodeLosses(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.nodeLosses.added:
		}
		lost := c.nodeLosses.take()
		go c.reviewAll(c.leases.suspect(func(asked check) bool {
			t := asked.common.Value()
			return lost[NodeLoss{nodeNamed(asked.user), schema.GroupResource{Group: t.group, Resource: t.resource}, t.namespace, asked.name}]
		}))
		time.Sleep(nodeLossInterval)
	}
}

// NodeGrants yields soon after a node has been granted a lease that a NodeLoss could
// take away. Only then is it worth finding such losses.
func (c *Controller) NodeGrants() <-chan struct{} { return c.nodeGrants }

// restsOnGraph reports whether a check may have been allowed for what a node's pods
// refer to, and may be for a watch. The Node authorizer allows those only by name.
func (c check) restsOnGraph() bool {
	resource := c.common.Value().resource
	return c.name != "" && nodeNamed(c.user) != "" && (resource == "secrets" || resource == "configmaps")
}

func raise(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
