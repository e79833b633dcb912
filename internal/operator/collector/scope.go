package collector

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kubefan/kubefan/internal/kube/catalog"
)

// A scope is the resources that a collector may touch.
type scope struct {
	only    []pattern // empty for all
	ignored []pattern
}

// A pattern is a plural, a kind or "*", in lower case. With no group it is for every group.
type pattern schema.GroupResource

func newScope(only, ignored []string) (s scope, err error) {
	if s.only, err = parsePatterns(only); err != nil {
		return s, err
	}
	s.ignored, err = parsePatterns(ignored)
	return s, err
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

// matches is true of every version of a resource if it is of one, since they hold the same objects.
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

func (s scope) has(resource schema.GroupResource, kind string) bool {
	matches := func(p pattern) bool { return p.matches(resource, kind) }
	return (len(s.only) == 0 || slices.ContainsFunc(s.only, matches)) && !slices.ContainsFunc(s.ignored, matches)
}

func (s scope) hasResource(r *catalog.Resource) bool { return s.has(r.GroupResource(), r.Kind) }

// hasGap reports whether any resource in scope may lie in a gap.
func (s scope) hasGap(gap catalog.Gap) bool {
	if s.has(gap.GroupResource, gap.Kind) {
		return true
	}
	return gap.Resource == "*" && slices.ContainsFunc(s.only, func(p pattern) bool {
		return p.matchesGroup(gap.Group) && s.has(schema.GroupResource{Group: gap.Group, Resource: p.Resource}, "")
	})
}

// unmatched returns the patterns that name nothing which the catalog knows of.
func (s scope) unmatched(c *catalog.Catalog) []pattern {
	served, gaps := c.Served(), c.Gaps()
	return slices.DeleteFunc(slices.Concat(s.only, s.ignored), func(p pattern) bool {
		return slices.ContainsFunc(served, func(r *catalog.Resource) bool { return p.matches(r.GroupResource(), r.Kind) }) ||
			slices.ContainsFunc(gaps, func(gap catalog.Gap) bool { return p.matches(gap.GroupResource, gap.Kind) })
	})
}
