package selector

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// maxCoverSteps bounds the search of Covers, which can take exponential time with many filters on
// many keys. Past the bound, Covers reports false.
const maxCoverSteps = 10_000

// Covers reports whether every object that narrow selects is selected by one of wide.
//
// It is never wrong when it says yes. It treats all labels and fields as independent, so it says no
// where the answer depends on what a field means.
func Covers(narrow Filter, wide ...Filter) bool {
	if slices.ContainsFunc(wide, narrow.repeats) || narrow.Impossible() {
		return true
	}
	wide = slices.DeleteFunc(slices.Clone(wide), func(f Filter) bool { return f.nothing })
	search := coverSearch{narrow: narrow}
	return search.covered(wide, variablesOf(wide...))
}

// Impossible reports whether no object can meet all the requirements of f.
func (f Filter) Impossible() bool {
	return f.nothing || slices.ContainsFunc(variablesOf(f), func(v variable) bool {
		return !slices.ContainsFunc(witnesses(v, f), func(value *string) bool { return f.admits(v, value) })
	})
}

// repeats reports whether f has each requirement of g, written the same way. That is a quick way to
// see that g covers f.
func (f Filter) repeats(g Filter) bool {
	for _, r := range g.fields {
		if !slices.Contains(f.fields, r) {
			return false
		}
	}
	for _, r := range g.labels {
		if !slices.ContainsFunc(f.labels, r.Equal) {
			return false
		}
	}
	return !g.nothing
}

// A coverSearch looks for a counterexample: an object that narrow selects and no wide filter does.
// It builds that object by trying values for one label or field after another.
type coverSearch struct {
	narrow Filter
	steps  int
}

// covered reports whether there is no counterexample with the values chosen so far. wide has the
// filters that those values satisfy, and open has the variables that have no value yet.
func (s *coverSearch) covered(wide []Filter, open []variable) bool {
	if s.steps++; len(wide) == 0 || s.steps > maxCoverSteps {
		return false
	}
	satisfied := func(f Filter) bool {
		return !slices.ContainsFunc(variablesOf(f), func(v variable) bool { return slices.Contains(open, v) })
	}
	if slices.ContainsFunc(wide, satisfied) {
		return true
	}
	v := open[0]
	for _, value := range witnesses(v, append(slices.Clip(wide), s.narrow)...) {
		if !s.narrow.admits(v, value) {
			continue
		}
		admitting := slices.DeleteFunc(slices.Clone(wide), func(f Filter) bool { return !f.admits(v, value) })
		if !s.covered(admitting, open[1:]) {
			return false
		}
	}
	return true
}

// A variable is something that a filter can test: a label, by its key, or a field.
type variable struct {
	key   string
	field bool
}

func variablesOf(filters ...Filter) []variable {
	var variables []variable
	add := func(v variable) {
		if !slices.Contains(variables, v) {
			variables = append(variables, v)
		}
	}
	for _, f := range filters {
		for _, r := range f.fields {
			add(variable{r.Field, true})
		}
		for i := range f.labels {
			add(variable{f.labels[i].Key(), false})
		}
	}
	return variables
}

// admits reports whether a value meets f's requirements on v. An absent label is nil.
func (f Filter) admits(v variable, value *string) bool {
	if v.field {
		for _, r := range f.fields {
			if r.Field == v.key && (r.Value == *value) == (r.Operator == selection.NotEquals) {
				return false
			}
		}
		return true
	}
	var set Labels
	if value != nil {
		set = Labels{{v.key, *value}}
	}
	return !slices.ContainsFunc(f.labels, func(r labels.Requirement) bool { return r.Key() == v.key && !r.Matches(set) })
}

// witnesses returns the values of v that are worth trying. Any other value satisfies the same
// requirements of the filters as one of these does. They are each value that a filter names, one
// that none names, an absent label, and the numbers around each bound of > or <.
func witnesses(v variable, filters ...Filter) []*string {
	var named []string
	var bounds []int64
	for _, f := range filters {
		for _, r := range f.fields {
			if v == (variable{r.Field, true}) {
				named = append(named, r.Value)
			}
		}
		for _, r := range f.labels {
			if v != (variable{r.Key(), false}) {
				continue
			}
			named = append(named, r.ValuesUnsorted()...)
			if op := r.Operator(); op == selection.GreaterThan || op == selection.LessThan {
				bound, _ := strconv.ParseInt(named[len(named)-1], 10, 64) // a requirement has checked it
				bounds = append(bounds, bound)
			}
		}
	}

	// unnamed inserts zeros after the first character until no filter names the text. For a signed
	// number, that keeps its value.
	unnamed := func(text string) *string {
		for slices.Contains(named, text) {
			text = text[:1] + "0" + text[1:]
		}
		return &text
	}
	values := []*string{unnamed("?")}
	if !v.field {
		values = append(values, nil)
	}
	for _, bound := range bounds {
		for _, n := range []int64{bound - 1, bound, bound + 1} {
			text := strconv.FormatInt(n, 10)
			if n >= 0 {
				text = "+" + text
			}
			values = append(values, unnamed(text))
		}
	}
	for i := range named {
		values = append(values, &named[i])
	}
	return values
}
