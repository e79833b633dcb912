package catalog

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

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
		if origin == Aggregated && !c.progress.answeredDiscovery[name] {
			_, group, _ := strings.Cut(name, ".")
			gaps = append(gaps, Gap{
				GroupResource: schema.GroupResource{Group: group, Resource: "*"},
				Reason:        "the APIService " + name + " has not said what it serves",
			})
		}
	}
	return gaps
}
