package collector

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// A resourceFilter says which resources a collector may read and write. It is made from
// Options.Resources and Options.IgnoreResources.
type resourceFilter struct {
	only    []pattern // empty for all
	ignored []pattern
}

// A pattern is one name from those options, in lower case. Its Resource is a plural, a kind or "*".
// Its Group may begin with a version, as in "v1.apps", and if it is empty it matches every group.
type pattern schema.GroupResource

func newResourceFilter(only, ignored []string) (f resourceFilter, err error) {
	if f.only, err = parsePatterns(only); err != nil {
		return f, err
	}
	f.ignored, err = parsePatterns(ignored)
	return f, err
}

func parsePatterns(names []string) (patterns []pattern, err error) {
	for _, name := range names {
		name = strings.TrimSpace(name)
		lower := strings.ToLower(name)
		if len(validation.IsDNS1123Subdomain(strings.TrimPrefix(lower, "*."))) > 0 {
			return nil, fmt.Errorf("%q is not the name of a resource; write it as in secrets, deployments.apps or *.example.com", name)
		}
		patterns = append(patterns, pattern(schema.ParseGroupResource(lower)))
	}
	return patterns, nil
}

func (p pattern) String() string { return schema.GroupResource(p).String() }

// matches reports whether p names a resource. A version in p makes no difference, since all
// versions of a resource hold the same objects.
func (p pattern) matches(resource schema.GroupResource, kind string) bool {
	if p.Resource != "*" && p.Resource != resource.Resource && !strings.EqualFold(p.Resource, kind) {
		return false
	}
	return p.matchesGroup(resource.Group)
}

func (p pattern) matchesGroup(group string) bool {
	version, rest, _ := strings.Cut(p.Group, ".")
	return p.Group == "" || p.Group == group || rest == group && isVersion(version)
}

func isVersion(s string) bool { return len(s) > 1 && s[0] == 'v' && '0' <= s[1] && s[1] <= '9' }

func (f resourceFilter) has(resource schema.GroupResource, kind string) bool {
	matches := func(p pattern) bool { return p.matches(resource, kind) }
	return (len(f.only) == 0 || slices.ContainsFunc(f.only, matches)) && !slices.ContainsFunc(f.ignored, matches)
}

func (f resourceFilter) hasResource(r *catalog.Resource) bool {
	return f.has(r.GroupResource(), r.Kind)
}

// hasGap reports whether a gap in the catalog may hold a resource that the filter allows. The gap
// may be a whole group, whose resources are not known.
func (f resourceFilter) hasGap(gap catalog.Gap) bool {
	if f.has(gap.GroupResource, gap.Kind) {
		return true
	}
	return gap.Resource == "*" && slices.ContainsFunc(f.only, func(p pattern) bool {
		return p.matchesGroup(gap.Group) && f.has(schema.GroupResource{Group: gap.Group, Resource: p.Resource}, "")
	})
}

// unmatched returns the patterns that match nothing in the catalog. They are probably misspelt.
func (f resourceFilter) unmatched(c *catalog.Catalog) []pattern {
	served, gaps := c.Served(), c.Gaps()
	return slices.DeleteFunc(slices.Concat(f.only, f.ignored), func(p pattern) bool {
		return slices.ContainsFunc(served, func(r *catalog.Resource) bool { return p.matches(r.GroupResource(), r.Kind) }) ||
			slices.ContainsFunc(gaps, func(gap catalog.Gap) bool { return p.matches(gap.GroupResource, gap.Kind) })
	})
}
