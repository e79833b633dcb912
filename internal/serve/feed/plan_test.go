package feed

import (
	"slices"
	"testing"
)

func TestNarrowScopesMergeOnlyWhereThatIsCheaper(t *testing.T) {
	whole, small, large := scope{}, scope{namespace: "small"}, scope{namespace: "large"}
	named := func(in scope, names ...string) (scopes []scope) {
		for _, in.name = range names {
			scopes = append(scopes, in)
		}
		return scopes
	}
	costOf := func(s scope) int { return 100 + map[scope]int{whole: 350, small: 20, large: 300}[s] }

	for name, test := range map[string]struct {
		asked, want []scope
		most        int
	}{
		"one name":                          {named(small, "a"), named(small, "a"), 1000},
		"two names of a small namespace":    {named(small, "a", "b"), []scope{small}, 1000},
		"two names of a large one":          {named(large, "a", "b"), named(large, "a", "b"), 1000},
		"many names of both":                {slices.Concat(named(small, "a", "b"), named(large, "a", "b", "c", "d")), []scope{whole}, 1000},
		"the same, with little budget left": {slices.Concat(named(small, "a", "b"), named(large, "a", "b", "c", "d")), []scope{small, large}, 400},
		"a name beside the whole":           {append(named(small, "a"), whole), append(named(small, "a"), whole), 1000},
	} {
		var demands []*demand
		for _, s := range test.asked {
			demands = append(demands, &demand{scope: s})
		}

		plans := planFor(demands, costOf, test.most)

		covered := 0
		for _, p := range plans {
			if !slices.Contains(test.want, p.scope) || slices.ContainsFunc(p.demands, func(d *demand) bool { return !p.scope.covers(d.scope) }) {
				t.Errorf("%s: there is a plan of %+v, want %+v", name, p.scope, test.want)
			}
			covered += len(p.demands)
		}
		if len(plans) != len(test.want) || covered != len(demands) {
			t.Errorf("%s: %d plans cover %d demands, want %d and %d", name, len(plans), covered, len(test.want), len(demands))
		}
	}
}
