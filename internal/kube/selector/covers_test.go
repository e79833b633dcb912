package selector_test

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A request is a filter as a client sends it. apimachinery says what it matches.
type request struct {
	namespace string
	label     labels.Selector
	field     fields.Selector
}

func parseRequest(namespace, label, field string) request {
	return request{namespace, must(labels.Parse(label)), must(fields.ParseSelector(field))}
}

func (r request) filter() selector.Filter { return selector.NewFilter(r.namespace, r.label, r.field) }

func (r request) matches(o *metav1.PartialObjectMetadata) bool {
	return (r.namespace == "" || r.namespace == o.Namespace) && r.label.Matches(labels.Set(o.Labels)) &&
		r.field.Matches(fields.Set{"metadata.name": o.Name, "metadata.namespace": o.Namespace})
}

func drawRequest(t *rapid.T) request {
	r := request{rapid.SampledFrom([]string{"", "", "a", "b"}).Draw(t, "namespace"), labels.Everything(), fields.Everything()}
	for range rapid.IntRange(0, 3).Draw(t, "labels") {
		form := rapid.SampledFrom([]string{"%s", "!%s", "%s=x", "%s=", "%s!=x", "%s=2", "%s!=2", "%s in (x,2)", "%s notin (x,2)", "%s>1", "%s<3"}).Draw(t, "form")
		r.label = r.label.Add(must(labels.ParseToRequirements(fmt.Sprintf(form, rapid.SampledFrom([]string{"k", "l"}).Draw(t, "key"))))...)
	}
	for range rapid.IntRange(0, 1).Draw(t, "fields") {
		term := rapid.SampledFrom([]string{"metadata.name=a", "metadata.name!=a", "metadata.namespace=a", "metadata.namespace!=a"}).Draw(t, "field")
		r.field = fields.AndSelectors(r.field, fields.ParseSelectorOrDie(term))
	}
	return r
}

// everyObject has one of each kind of object that drawRequest's filters can tell apart.
func everyObject() (objects []*metav1.PartialObjectMetadata) {
	values := []string{"absent", "", "x", "other", "1", "2", "02", "3"}
	for _, namespace := range []string{"a", "b", "c"} {
		for _, name := range []string{"a", "b"} {
			for n := range len(values) * len(values) {
				o := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{}}}
				for key, value := range map[string]string{"k": values[n%len(values)], "l": values[n/len(values)]} {
					if value != "absent" {
						o.Labels[key] = value
					}
				}
				objects = append(objects, o)
			}
		}
	}
	return objects
}

func TestCoversSaysYesExactlyWhenNoObjectEscapes(t *testing.T) {
	objects := everyObject()
	property.Check(t, func(t *rapid.T) {
		for range 10 {
			narrow, wide := drawRequest(t), rapid.SliceOfN(rapid.Custom(drawRequest), 0, 4).Draw(t, "wide")
			escapes := slices.IndexFunc(objects, func(o *metav1.PartialObjectMetadata) bool {
				return narrow.matches(o) && !slices.ContainsFunc(wide, func(r request) bool { return r.matches(o) })
			})
			var filters []selector.Filter
			for _, r := range wide {
				filters = append(filters, r.filter())
			}
			if got := selector.Covers(narrow.filter(), filters...); got != (escapes < 0) {
				t.Fatalf("Covers(%q, %q) = %v, and object %d escapes", narrow.filter(), filters, got, escapes)
			}
		}
	})
}

func TestFilterMeansTheSameInEachOfItsGuises(t *testing.T) {
	objects := everyObject()
	property.Check(t, func(t *rapid.T) {
		r, other := drawRequest(t), drawRequest(t)
		var sent request
		sent.namespace, sent.label, sent.field = r.filter().Request(true)
		sent = parseRequest(sent.namespace, sent.label.String(), sent.field.String())
		whole, _ := selector.MetadataOnly.Matcher(r.filter(), nil)
		rest, _ := selector.MetadataOnly.Matcher(r.filter().Beyond(other.filter()), nil)
		for _, o := range objects {
			want := r.matches(o)
			if sent.matches(o) != want || whole(o, o) != want || other.matches(o) && rest(o, o) != want || want && !r.filter().Admits(o.Namespace, o.Name) {
				t.Fatalf("%q, or its part beyond %q, disagrees with apimachinery on %v", r.filter(), other.filter(), o.ObjectMeta)
			}
		}
	})
}

func TestNothingCoversOnlyNothing(t *testing.T) {
	for _, nothing := range []selector.Filter{selector.NewFilter("", labels.Nothing(), nil), selector.NewFilter("", nil, fields.Nothing())} {
		if !nothing.Impossible() || !selector.Covers(nothing) || selector.Covers(selector.Filter{}, nothing) {
			t.Errorf("%q is taken to select something", nothing)
		}
	}
}

func TestCoversGivesUpOnAHugeSearchBySayingNo(t *testing.T) {
	// Together they cover everything, but only the last key shows it.
	var wide []selector.Filter
	for n := range 40 {
		wide = append(wide, parseRequest("", fmt.Sprintf("k%d=x", n), "").filter())
	}
	wide = append(wide, parseRequest("", "z", "").filter(), parseRequest("", "!z", "").filter())
	if selector.Covers(selector.Filter{}, wide...) {
		t.Error("a search of 2^40 objects is said to have ended")
	}
}

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}
