package access

import (
	"context"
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

// nodeLosses are those that are yet to be acted on.
type nodeLosses struct {
	added wakeup.Signal

	mu  sync.Mutex // guards set
	set map[nodeLoss]bool
}

// Lose has a node's leases on an object reviewed, now and once more shortly after.
// It does not block.
func (c *Controller) Lose(node string, resource schema.GroupResource, namespace, name string) {
	loss := nodeLoss{node, resource, namespace, name}
	c.nodeLosses.add(loss)
	time.AfterFunc(authorizerLag, func() { c.nodeLosses.add(loss) })
}

// LoseUnless has the leases reviewed that may rest on a reference which is not there.
func (c *Controller) LoseUnless(refers func(node string, resource schema.GroupResource, namespace, name string) bool) {
	go c.reviewAll(c.leases.invalidate(func(asked check) bool {
		l := asked.asLoss()
		return asked.restsOnGraph() && !refers(l.node, l.resource, l.namespace, l.name)
	}))
}

func (c check) asLoss() nodeLoss {
	t := c.common.Value()
	return nodeLoss{NodeName(c.user), schema.GroupResource{Group: t.group, Resource: t.resource}, t.namespace, c.name}
}

func (n *nodeLosses) add(loss nodeLoss) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.set == nil {
		n.set = map[nodeLoss]bool{}
	}
	n.set[loss] = true
	n.added.Raise()
}

func (n *nodeLosses) take() map[nodeLoss]bool {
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
