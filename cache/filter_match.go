package cache

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/operator/informers"
)

// Matches reports whether the filter selects an object, with no request to the server. It fails if
// the filter is invalid, or needs a field that the object cannot tell, as when it is only metadata.
func (f Filter) Matches(object client.Object) (bool, error) {
	if err := f.check(fmt.Sprintf("%T", object)); err != nil {
		return false, err
	}
	var unsure error
	for _, alternative := range f.filters(object.GetNamespace() != "") {
		switch matched, err := matchObject(alternative, object); {
		case err != nil:
			unsure = err
		case matched:
			return true, nil
		}
	}
	return false, unsure
}

func matchObject(filter selector.Filter, object client.Object) (bool, error) {
	var example runtime.Object
	if informers.FormOf(object) != informers.Metadata {
		example = object
	}
	known := selector.MetadataOnly
	gvk, err := apiutil.GVKForObject(object, scheme.Scheme)
	if err == nil {
		resource, _ := meta.UnsafeGuessKindToResource(gvk)
		known = selector.BuiltIn(resource.GroupResource())
	}
	matches, exact := known.Matcher(filter, example)
	switch matched := matches(object, object); {
	case !matched || exact:
		return matched, nil
	case example == nil || known != selector.MetadataOnly:
		return false, fmt.Errorf("a %T does not tell whether it has %s", object, filter)
	default:
		return matchCustomFields(filter, object)
	}
}

// matchCustomFields applies a filter's fields to a custom resource, in which a field's name is its
// path and an absent field is empty.
func matchCustomFields(filter selector.Filter, object client.Object) (bool, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err != nil {
		return false, err
	}
	_, _, required := filter.Request(false)
	holds := func(r fields.Requirement) bool {
		var text string
		if value, _, _ := unstructured.NestedFieldNoCopy(content, strings.Split(r.Field, ".")...); value != nil {
			text = fmt.Sprint(value)
		}
		return (text == r.Value) != (r.Operator == selection.NotEquals)
	}
	for _, r := range required.Requirements() {
		if !holds(r) {
			return false, nil
		}
	}
	return true, nil
}
