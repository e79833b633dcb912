package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// A memory holds one node's objects. It has each resource in both encodings from
// the start: neither can be made from the other, nor be fetched during an outage.
type memory []*localCopy

// newMemory holds the node's view in a gateway, or else what the Node authorizer lets it watch.
func newMemory(node string, resources []*catalog.Resource, gateway bool) (m memory) {
	for _, r := range resources {
		_, referenced := view.Referenced[r.GroupResource()]
		selection := upstream.Selection{Path: r.Path(""), Schema: r.Schema, Quiet: referenced}
		switch {
		case gateway:
			selection.Path = "/views/node/" + node + selection.Path
		case r.GroupResource() == view.Pods:
			selection.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", node).String()
		default:
			selection.FieldSelector = fields.OneTermEqualSelector("metadata.name", node).String()
		}
		for _, selection.Encoding = range []wire.Encoding{wire.Protobuf, wire.JSON} {
			c := &localCopy{resource: r, selection: selection, referenced: referenced}
			c.state.Store(&copyState{lack: errors.New("the first sync is under way")})
			m = append(m, c)
		}
	}
	return m
}

// run keeps the memory current until ctx ends.
func (m memory) run(ctx context.Context, client *upstream.Client) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, c := range m {
		running.Go(func() { c.run(ctx, client) })
	}
	// A quiet journal would keep its old objects, former Secrets among them.
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, c := range m {
			if holding := c.state.Load().holding; holding != nil {
				holding.Mirror.Trim(journalSize)
			}
		}
	}, time.Minute)
}

// Open returns what the node has heard so far, and fails if that is nothing.
func (m memory) Open(_ context.Context, _ string, r *catalog.Resource, encoding wire.Encoding, _ time.Time) (*view.Holding, error) {
	state := m[slices.IndexFunc(m, func(c *localCopy) bool { return c.resource == r && c.selection.Encoding == encoding })].state.Load()
	if state.holding == nil {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("kubefan node has no copy of %s: %v", r.GroupResource(), state.lack))
	}
	return state.holding, nil
}

// unreadiness does not wait for a referenced resource that the upstream has refused.
func (m memory) unreadiness() string {
	for _, c := range m {
		if state := c.state.Load(); state.holding == nil && (!state.refused || !c.referenced) {
			return fmt.Sprintf("no copy of %s: %v", c.resource.GroupResource(), state.lack)
		}
	}
	return ""
}

// serves reports whether a resource is held, or will be after its first sync.
func (m memory) serves(resource schema.GroupVersionResource) bool {
	return slices.ContainsFunc(m, func(c *localCopy) bool {
		return c.resource.GroupVersionResource == resource && !c.state.Load().refused
	})
}
