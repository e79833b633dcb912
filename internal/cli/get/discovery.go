package get

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"

	"github.com/kubefan/kubefan/internal/cli"
)

// A kindResolver finds the resources that a word such as "deploy" or "all" stands for. It uses
// the same discovery cache on disk as kubectl.
type kindResolver struct {
	discovery  discovery.CachedDiscoveryInterfaceWithContext
	deferred   *restmapper.DeferredDiscoveryRESTMapper
	mapper     meta.RESTMapperWithContext
	categories restmapper.CategoryExpanderWithContext
}

func newKindResolver(ctx context.Context, flags *genericclioptions.ConfigFlags, console *cli.Console) (*kindResolver, error) {
	cached, err := flags.ToDiscoveryClient()
	if err != nil {
		return nil, err
	}
	client := discovery.ToCachedDiscoveryInterfaceWithContext(cached)
	// Fail now if the cluster is unreachable. The expanders of short names and categories hide
	// their errors, so each of them would otherwise wait for it in turn.
	if _, err := client.ServerGroupsWithContext(ctx); err != nil {
		return nil, err
	}
	deferred := restmapper.NewDeferredDiscoveryRESTMapperWithContext(client)
	return &kindResolver{
		discovery:  client,
		deferred:   deferred,
		mapper:     restmapper.NewShortcutExpanderWithContext(deferred, client, console.WarnOnce),
		categories: restmapper.NewDiscoveryCategoryExpanderWithContext(client),
	}, nil
}

// lookUp returns the resource that word names, or the resources of that category.
func (k *kindResolver) lookUp(ctx context.Context, word string) ([]*meta.RESTMapping, error) {
	wasFresh := k.discovery.FreshWithContext(ctx)
	mappings, err := k.expand(ctx, word)
	if err != nil && !wasFresh {
		// The cache may be older than the short name or category.
		k.deferred.ResetWithContext(ctx)
		mappings, err = k.expand(ctx, word)
	}
	if meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("the server has no resource type %q; see 'kubectl api-resources'", word)
	}
	return mappings, err
}

func (k *kindResolver) expand(ctx context.Context, word string) ([]*meta.RESTMapping, error) {
	members, isCategory := k.categories.ExpandWithContext(ctx, word)
	if !isCategory {
		// In "a.b.c", b may be a version or the start of a group.
		versioned, unversioned := schema.ParseResourceArg(word)
		if versioned != nil {
			if mapping, err := k.mapping(ctx, *versioned); err == nil {
				return []*meta.RESTMapping{mapping}, nil
			}
		}
		members = []schema.GroupResource{unversioned}
	}
	mappings := make([]*meta.RESTMapping, len(members))
	for i, member := range members {
		var err error
		if mappings[i], err = k.mapping(ctx, member.WithVersion("")); err != nil {
			return nil, err
		}
	}
	return mappings, nil
}

func (k *kindResolver) mapping(ctx context.Context, resource schema.GroupVersionResource) (*meta.RESTMapping, error) {
	kind, err := k.mapper.KindForWithContext(ctx, resource)
	if err != nil {
		return nil, err
	}
	return k.mapper.RESTMappingWithContext(ctx, kind.GroupKind(), kind.Version)
}
