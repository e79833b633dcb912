package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubefan/kubefan/internal/kube/catalog"
	"github.com/kubefan/kubefan/internal/kube/viewpath"
	"github.com/kubefan/kubefan/internal/kube/wakeup"
	"github.com/kubefan/kubefan/internal/serve/feed"
	"github.com/kubefan/kubefan/internal/serve/upstream"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// copies hold one node's objects. They have each resource in both encodings from
// the start: neither can be made from the other, nor be fetched during an outage.
type copies []*localCopy

// newCopies holds the node's view in a gateway, or else what the Node authorizer lets it watch.
func newCopies(client *upstream.Client, options *Options, resources []*catalog.Resource, gateway bool) (all copies) {
	for _, r := range resources {
		_, referenced := view.Referenced[r.GroupResource()]
		selection := upstream.Selection{Path: r.Path(metav1.NamespaceAll), Kind: r.Kind, Schema: r.Schema, NoBookmarks: referenced}
		var root string
		if gateway {
			root = viewpath.Root(viewpath.Node + options.Name)
			selection.Path = root + selection.Path
		} else {
			selection.FieldSelector = view.NodeField(r.GroupResource(), options.Name).String()
		}
		for _, selection.Format.Encoding = range []wire.Encoding{wire.Protobuf, wire.JSON} {
			c := &localCopy{
				resource: r, root: root, selection: selection, referenced: referenced, cachedGets: slices.Contains(options.CachedGets, r.Resource),
				client: client, changed: wakeup.New(), upstreamIsBack: wakeup.New(),
			}
			c.state.Store(&copyState{whyEmpty: errors.New("the first sync is under way")})
			all = append(all, c)
		}
	}
	return all
}

// run keeps the copies current until ctx ends.
func (all copies) run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, c := range all {
		running.Go(func() { c.run(ctx) })
	}
	// A quiet journal would keep its old objects, former Secrets among them.
	wait.UntilWithContext(ctx, func(context.Context) {
		for _, c := range all {
			if m := c.state.Load().Mirror; m != nil {
				m.Trim(journalSize)
			}
		}
	}, time.Minute)
}

// Source is as in view.NodeObjects. It fails if the node has yet to hear of the resource.
func (all copies) Source(_ context.Context, _ string, read view.Read) (feed.Source, error) {
	c := all[slices.IndexFunc(all, func(c *localCopy) bool {
		return c.resource == read.Resource && c.selection.Format.Encoding == read.Encoding
	})]
	r := copyRead{copy: c}
	if c.cachedGets {
		r.cachedKey = read.Key
	}
	switch held, err := c.latest(); {
	case err != nil:
		return nil, err
	case c.referenced:
		return view.NewMemberSource(read, r.findMembers)
	default:
		return &copySource{copyRead: r, Contents: held.state.Contents}, nil
	}
}

// Tables is as in view.NodeObjects.
func (all copies) Tables(string, schema.GroupResource) view.Tables {
	return view.Tables{Root: all[0].root}
}

// unreadiness does not wait for a referenced resource that the upstream has refused.
func (all copies) unreadiness() string {
	for _, c := range all {
		if state := c.state.Load(); state.Mirror == nil && (!state.refused || !c.referenced) {
			return fmt.Sprintf("no copy of %s: %v", c.resource.GroupResource(), state.whyEmpty)
		}
	}
	return ""
}

// serves reports whether a resource is held, or will be after its first sync.
func (all copies) serves(resource schema.GroupVersionResource) bool {
	return slices.ContainsFunc(all, func(c *localCopy) bool {
		return c.resource.GroupVersionResource == resource && !c.state.Load().refused
	})
}
