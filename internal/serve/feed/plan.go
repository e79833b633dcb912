package feed

import (
	"cmp"
	"slices"

	"github.com/kubefan/kubefan/internal/serve/mirror"
)

// The cost of a comparison is counted in listed objects.
const (
	// requestCost is what a list costs the upstream before its first object.
	requestCost = 300
	// scannedPerListed is how many objects the upstream can leave out for the cost of listing one.
	scannedPerListed = 16
)

// A plan is one comparison that would prove some demands.
type plan struct {
	scope   scope
	cost    int
	demands []*demand
}

// planFor returns comparisons that cover the demands, cheapest first. Several narrow scopes give
// way to their namespace, or to the whole resource, if that costs no more than they do together
// and no more than most.
func planFor(demands []*demand, costOf func(scope) int, most int) []plan {
	plans := make([]plan, len(demands))
	for i, d := range demands {
		plans[i] = plan{d.scope, costOf(d.scope), []*demand{d}}
	}
	plans = merge(plans, func(s scope) scope { return scope{namespace: s.namespace} }, costOf, most)
	plans = merge(plans, func(scope) scope { return scope{} }, costOf, most)
	slices.SortFunc(plans, func(a, b plan) int { return cmp.Compare(a.cost, b.cost) })
	return plans
}

func merge(plans []plan, widen func(scope) scope, costOf func(scope) int, most int) (merged []plan) {
	groups := map[scope][]plan{}
	for _, p := range plans {
		groups[widen(p.scope)] = append(groups[widen(p.scope)], p)
	}
	for wide, group := range groups {
		// A plan of the wide scope itself is not counted, or a narrow read would wait for any large one.
		together, narrowCost := plan{scope: wide}, 0
		for _, p := range group {
			if together.demands = append(together.demands, p.demands...); p.scope != wide {
				narrowCost += p.cost
			}
		}
		if len(group) > 1 {
			if together.cost = costOf(wide); together.cost <= min(narrowCost, most) {
				group = []plan{together}
			}
		}
		merged = append(merged, group...)
	}
	return merged
}

// costs returns a function that estimates the cost of a comparison from what the mirror holds now.
func (f *Feed) costs() func(scope) int {
	sizes := map[scope]int{{}: f.Mirror.Stats().Objects}
	sizeOf := func(s scope) int {
		if _, known := sizes[s]; !known {
			// If the mirror has closed, the comparison fails whatever it was thought to cost.
			objects, _, _ := f.held(s, mirror.Latest)
			sizes[s] = len(objects)
		}
		return sizes[s]
	}
	return func(s scope) int {
		switch {
		case s.name != "" && (s.namespace != "" || !f.Resource.Namespaced):
			return requestCost
		case s.name != "" || s.labels != "": // the upstream has no index of those
			return requestCost + sizeOf(s) + sizeOf(scope{namespace: s.namespace})/scannedPerListed
		default:
			return requestCost + sizeOf(s)
		}
	}
}
