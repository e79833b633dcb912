package selector

import (
	"maps"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// The alphabets are tiny, so that selectors of several terms still match often.
var (
	words     = []string{"", "1", "2"}
	labelKeys = []string{"app", "example.com/tier", "metadata.name", "spec.nodeName"}
	schemas   = []*Schema{
		MetadataOnly, builtIn["pods"], builtIn["nodes"], builtIn["resourceslices.resource.k8s.io"],
		Custom(true, []string{".spec.color", ".spec.nodeName"}), Custom(false, nil),
	}
)

// An object is the same attributes in kubefan's form and in apimachinery's.
type object struct {
	Attributes
	labels labels.Set
	fields fields.Set
}

// everyObject returns an object for each way to set the name, the namespace and
// the labels. Each field takes every value in some of them.
func everyObject(schema *Schema) []object {
	var objects []object
	for n := range 2 * 3 * 4 * 4 * 4 * 4 {
		digits := n
		next := func(base int) int { d := digits % base; digits /= base; return d }
		o := object{Attributes: Attributes{Name: words[1+next(2)], Namespace: words[next(3)]}, labels: labels.Set{}}
		for _, key := range labelKeys {
			if value := next(4); value < len(words) {
				o.labels[key] = words[value]
				o.Labels = append(o.Labels, Term{key, words[value]})
			}
		}
		o.fields = fields.Set{"metadata.name": o.Name, "metadata.namespace": o.Namespace}
		for i, field := range schema.Fields {
			o.Fields = append(o.Fields, words[n/(7+i)%len(words)])
			o.fields[field.Label] = o.Fields[i]
		}
		o.fields["spec.host"] = o.fields["spec.nodeName"]
		objects = append(objects, o)
	}
	return objects
}

// A request is a selector and what it was made from.
type request struct {
	*Selector
	schema *Schema
	scope  string
	label  labels.Selector
	field  fields.Selector
}

func drawRequest(t *rapid.T) request {
	r := request{schema: rapid.SampledFrom(schemas).Draw(t, "schema"), scope: rapid.SampledFrom(words).Draw(t, "namespace")}
	r.label = labels.NewSelector().Add(rapid.SliceOfN(rapid.Custom(drawLabelRequirement), 0, 3).Draw(t, "labels")...)
	r.field = fields.AndSelectors(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) fields.Selector {
		return fields.ParseSelectorOrDie(rapid.SampledFrom(slices.Sorted(maps.Keys(r.schema.slots))).Draw(t, "label") +
			rapid.SampledFrom([]string{"=", "==", "!="}).Draw(t, "operator") +
			rapid.SampledFrom(words).Draw(t, "value"))
	}), 0, 3).Draw(t, "fields")...)

	var err error
	if r.Selector, err = New(r.schema, r.scope, r.label, r.field); err != nil {
		t.Fatal(err)
	}
	return r
}

func drawLabelRequirement(t *rapid.T) labels.Requirement {
	operator := rapid.SampledFrom([]selection.Operator{
		selection.Equals, selection.In, selection.DoubleEquals, selection.NotEquals, selection.NotIn,
		selection.Exists, selection.DoesNotExist, selection.GreaterThan, selection.LessThan,
	}).Draw(t, "operator")
	values := rapid.SliceOfN(rapid.SampledFrom(words), 1, 1)
	switch operator {
	case selection.In, selection.NotIn:
		values = rapid.SliceOfN(rapid.SampledFrom(words), 1, 4) // with repeats
	case selection.Exists, selection.DoesNotExist:
		values = rapid.Just[[]string](nil)
	case selection.GreaterThan, selection.LessThan:
		values = rapid.SliceOfN(rapid.SampledFrom(words[1:]), 1, 1)
	}
	r, err := labels.NewRequirement(rapid.SampledFrom(labelKeys).Draw(t, "key"), operator, values.Draw(t, "values"))
	if err != nil {
		t.Fatal(err)
	}
	return *r
}

// checkRequests calls check with random requests and every object of their schema.
func checkRequests(t *testing.T, check func(*rapid.T, request, *object)) {
	objects := map[*Schema][]object{}
	for _, schema := range schemas {
		objects[schema] = everyObject(schema)
	}
	property.Check(t, func(t *rapid.T) {
		r := drawRequest(t)
		for i := range objects[r.schema] {
			check(t, r, &objects[r.schema][i])
		}
	})
}

func TestMatchesAsAPIMachineryDoes(t *testing.T) {
	checkRequests(t, func(t *rapid.T, r request, o *object) {
		want := (r.scope == "" || r.scope == o.Namespace) && r.label.Matches(o.labels) && r.field.Matches(o.fields)
		if got := r.Matches(&o.Attributes); got != want {
			t.Fatalf("Matches(%+v) = %t, want %t", o.Attributes, got, want)
		}
	})
}

func TestEveryMatchCarriesExactlyOneTermOfEachIndex(t *testing.T) {
	checkRequests(t, func(t *rapid.T, r request, o *object) {
		if !r.Matches(&o.Attributes) {
			return
		}
		for _, index := range r.Indexes() {
			carried := 0
			for _, indexed := range index {
				for term := range r.schema.Terms(&o.Attributes) {
					if term == indexed {
						carried++
					}
				}
			}
			if carried != 1 {
				t.Fatalf("%+v carries %d terms of the index %q", o.Attributes, carried, index)
			}
		}
	})
}

func TestEveryMatchHasThePinnedNamespaceAndName(t *testing.T) {
	checkRequests(t, func(t *rapid.T, r request, o *object) {
		namespace, name := r.Namespace(), r.Name()
		if r.Matches(&o.Attributes) && (namespace != "" && namespace != o.Namespace || name != "" && name != o.Name) {
			t.Fatalf("%+v matches a selector that pins the namespace %q and the name %q", o.Attributes, namespace, name)
		}
	})
}

func TestSelectorNamesWhatNarrowsIt(t *testing.T) {
	for _, test := range []struct {
		scope, label, field string
		namespace, name     string
		indexes             [][]Term
	}{
		{},
		{scope: "a", namespace: "a"},
		{field: "metadata.namespace=a", namespace: "a"},
		{scope: "a", field: "metadata.namespace=b", namespace: "a"},
		{field: "metadata.name=x", name: "x", indexes: [][]Term{{{".metadata.name", "x"}}}},
		{field: "spec.nodeName==n", indexes: [][]Term{{{".spec.nodeName", "n"}}}},
		{field: "spec.host=n", indexes: [][]Term{{{".spec.nodeName", "n"}}}},
		{field: "metadata.name!=x,metadata.namespace!=a,spec.nodeName!=n,status.phase=Running"},
		{label: "app=web,shard in (2,1)", indexes: [][]Term{{{"app", "web"}}, {{"shard", "1"}, {"shard", "2"}}}},
		{label: "a,!b,c!=1,d notin (1),e>1"},
	} {
		label, err := labels.Parse(test.label)
		if err != nil {
			t.Fatal(err)
		}
		s, err := New(builtIn["pods"], test.scope, label, fields.ParseSelectorOrDie(test.field))
		if err != nil {
			t.Fatal(err)
		}
		if s.Namespace() != test.namespace || s.Name() != test.name || !slices.EqualFunc(s.Indexes(), test.indexes, slices.Equal) {
			t.Errorf("%+v: got the namespace %q, the name %q and the indexes %q", test, s.Namespace(), s.Name(), s.Indexes())
		}
		if want := test.label+test.field != ""; s.Filters() != want {
			t.Errorf("%+v: Filters() = %t", test, s.Filters())
		}
	}
}

func TestNilSelectorsSelectEverything(t *testing.T) {
	s, err := New(MetadataOnly, "", nil, nil)
	if err != nil || s.Filters() || !s.Matches(&Attributes{Namespace: "a", Name: "x"}) {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestNothingIsNeverTakenForEverything(t *testing.T) {
	if _, err := New(MetadataOnly, "", labels.Nothing(), nil); err == nil {
		t.Error("labels.Nothing was accepted")
	}
	for _, field := range []fields.Selector{
		fields.Nothing(),
		fields.AndSelectors(fields.OneTermEqualSelector("metadata.name", "x"), fields.Nothing()),
	} {
		if _, err := New(MetadataOnly, "", nil, field); err == nil {
			t.Errorf("%#v was accepted", field)
		}
	}
}
