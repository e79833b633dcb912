package collector

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// An UnreadableResource is a resource that the collector should watch and cannot, so that the graph
// may lack some of its objects. It may be forbidden or failing, or be registered and not served.
type UnreadableResource struct {
	// Resource is the name, in a form that Options.IgnoreResources accepts. It is "*" if the
	// collector cannot even tell which resources there are.
	Resource string
	Err      error

	clusterScoped bool
	// unserved is set for a CustomResourceDefinition that serves no version.
	unserved bool
}

func (u UnreadableResource) String() string {
	if u.Resource == "*" {
		return fmt.Sprintf("cannot tell which resources there are: %v", u.Err)
	}
	return fmt.Sprintf("cannot see all of %s: %v", u.Resource, u.Err)
}

func (m *monitor) unreadable(err error) UnreadableResource {
	return UnreadableResource{Resource: m.resource.GroupResource().String(), Err: err, clusterScoped: !m.resource.Namespaced}
}

// knownUnreadable returns the resources that are already known to be unreadable. It makes no
// request, so a catch-up may find more.
func (ob *observer) knownUnreadable() []UnreadableResource {
	unreadable := ob.gaps()
	monitors, _ := ob.current()
	for _, m := range monitors {
		if err := m.err(); err != nil {
			unreadable = append(unreadable, m.unreadable(err))
		}
	}
	return sortUnreadable(unreadable)
}

// gaps returns what is registered in the cluster and may hold objects, but is not served: a
// CustomResourceDefinition with no served version, or an APIService that has never answered. It
// leaves out what the collector ignores.
func (ob *observer) gaps() (unreadable []UnreadableResource) {
	for _, gap := range ob.pool.Catalog().Gaps() {
		if ob.filter.hasGap(gap) {
			unreadable = append(unreadable, UnreadableResource{
				Resource: gap.String(), Err: errors.New(gap.Reason), clusterScoped: gap.ClusterScoped, unserved: gap.Kind != "",
			})
		}
	}
	return unreadable
}

// sortUnreadable sorts by name, and keeps one entry for each resource.
func sortUnreadable(unreadable []UnreadableResource) []UnreadableResource {
	slices.SortFunc(unreadable, func(a, b UnreadableResource) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.String(), b.String()))
	})
	return slices.CompactFunc(unreadable, func(a, b UnreadableResource) bool { return a.Resource == b.Resource })
}

// mayHoldDependentsOf returns those of the unreadable resources that may hold a dependent of o. A
// namespaced object cannot own a cluster-scoped one, so for it those resources are left out.
func mayHoldDependentsOf(unreadable []UnreadableResource, o *ownership.Object) []UnreadableResource {
	if o.Namespace == "" {
		return unreadable
	}
	return withoutClusterScoped(unreadable)
}

func withoutClusterScoped(unreadable []UnreadableResource) []UnreadableResource {
	return slices.DeleteFunc(slices.Clone(unreadable), func(u UnreadableResource) bool { return u.clusterScoped })
}

// maxSummarized is how many causes summarize spells out.
const maxSummarized = 3

// summarize joins the first few causes into one line for a message, and counts the rest.
func summarize[T any](causes []T) string {
	var parts []string
	for _, cause := range causes[:min(len(causes), maxSummarized)] {
		parts = append(parts, fmt.Sprint(cause))
	}
	if len(causes) > maxSummarized {
		parts = append(parts, fmt.Sprintf("and %d more", len(causes)-maxSummarized))
	}
	return strings.Join(parts, "; ")
}
