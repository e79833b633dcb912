package catalog

import (
	"context"
	"fmt"
	"strings"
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
	versions map[absenceKey]string
	// described is true, by name, for each APIService whose server has answered discovery, so that
	// the catalog knows its resources.
	described map[string]bool
}

// setVersion records the resourceVersion at which a definition or an APIService was applied. An
// empty one removes the record.
func (c *Catalog) setVersion(of schema.GroupVersionResource, name, rv string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress.versions == nil {
		c.progress.versions = map[absenceKey]string{}
	}
	if c.progress.versions[absenceKey{of, name}] = rv; rv == "" {
		delete(c.progress.versions, absenceKey{of, name})
		if of == APIServices {
			delete(c.progress.described, name)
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
		order, err := resourceversion.CompareResourceVersion(c.progress.versions[absenceKey{of, objects[i].Name}], objects[i].ResourceVersion)
		if err != nil || order < 0 {
			return false
		}
	}
	return true
}

// A Gap is a resource or a whole group in which objects may be stored, although the catalog has no
// Resource through which to read them.
type Gap struct {
	// GroupResource has "*" as its resource if the group's resources are unknown.
	schema.GroupResource
	// Kind and ClusterScoped are set only if the gap comes from a definition.
	Kind          string
	ClusterScoped bool
	Reason        string
}

// Gaps returns the definitions that serve no version, and the groups of the APIServices
// that have never said what they serve, in no order.
func (c *Catalog) Gaps() (gaps []Gap) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, absence := range c.absent {
		if absence.gap != nil {
			gaps = append(gaps, *absence.gap)
		}
	}
	for name, origin := range c.services {
		if origin == Aggregated && !c.progress.described[name] {
			_, group, _ := strings.Cut(name, ".")
			gaps = append(gaps, Gap{
				GroupResource: schema.GroupResource{Group: group, Resource: "*"},
				Reason:        "the APIService " + name + " has not said what it serves",
			})
		}
	}
	return gaps
}
