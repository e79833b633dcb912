package catalog

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
)

// progress records how much of the cluster's state a catalog has read. Catalog.mu guards it.
type progress struct {
	// versions has the resourceVersion of each definition and APIService that has been applied.
	versions map[registration]string
	// answeredDiscovery is true, by name, for each APIService whose server has answered discovery,
	// so that the catalog knows its resources.
	answeredDiscovery map[string]bool
}

// setVersion records the resourceVersion at which a definition or an APIService was applied. An
// empty one removes the record.
func (c *Catalog) setVersion(of schema.GroupVersionResource, name, rv string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress.versions == nil {
		c.progress.versions = map[registration]string{}
	}
	if c.progress.versions[registration{of, name}] = rv; rv == "" {
		delete(c.progress.versions, registration{of, name})
		if of == APIServices {
			delete(c.progress.answeredDiscovery, name)
		}
	}
}

// CatchUp returns once the catalog has been filled, and reflects every definition and
// APIService that was written before the call. It lists both with client.
func (c *Catalog) CatchUp(ctx context.Context, client metadata.Interface) error {
	var group errgroup.Group
	for _, of := range []schema.GroupVersionResource{Definitions, APIServices} {
		group.Go(func() error { return c.catchUpWith(ctx, client, of) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	select {
	case <-c.started:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("discovery has not answered: %w", ctx.Err())
	}
}

func (c *Catalog) catchUpWith(ctx context.Context, client metadata.Interface, of schema.GroupVersionResource) error {
	for {
		list, err := client.Resource(of).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		// An object that is deleted after the list may never reach the catalog. So wait only
		// briefly, and then list again.
		err = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, 500*time.Millisecond, true, func(context.Context) (bool, error) {
			return c.hasApplied(of, list.Items), nil
		})
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the watch of %s is behind: %w", of.GroupResource(), ctx.Err())
		}
	}
}

func (c *Catalog) hasApplied(of schema.GroupVersionResource, objects []metav1.PartialObjectMetadata) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for i := range objects {
		order, err := resourceversion.CompareResourceVersion(c.progress.versions[registration{of, objects[i].Name}], objects[i].ResourceVersion)
		if err != nil || order < 0 {
			return false
		}
	}
	return true
}
