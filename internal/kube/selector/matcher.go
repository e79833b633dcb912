package selector

import (
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/selection"
)

// A Matcher applies a filter to a decoded object. It takes labels and names from
// metadata, and other fields from object.
type Matcher func(metadata metav1.Object, object runtime.Object) bool

// Matcher returns the matcher of f for objects of the same Go type as example, or for their
// metadata alone if example is nil. If it cannot read some field as the server would, it skips the
// requirements on that field, and exact is false.
func (s *Schema) Matcher(f Filter, example runtime.Object) (matches Matcher, exact bool) {
	var checks []Matcher
	exact = true
	for _, r := range f.fields {
		read := s.reader(r.Field, example)
		if read == nil {
			exact = false
			continue
		}
		checks = append(checks, func(metadata metav1.Object, object runtime.Object) bool {
			return (read(metadata, object) == r.Value) != (r.Operator == selection.NotEquals)
		})
	}
	if len(f.labels) > 0 {
		selector := labels.NewSelector().Add(f.labels...)
		checks = append(checks, func(metadata metav1.Object, _ runtime.Object) bool {
			return selector.Matches(labels.Set(metadata.GetLabels()))
		})
	}
	return func(metadata metav1.Object, object runtime.Object) bool {
		for _, check := range checks {
			if !check(metadata, object) {
				return false
			}
		}
		return !f.nothing
	}, exact
}

// reader returns a function that reads a field label's value from objects like example, or nil if
// it cannot be read from them.
func (s *Schema) reader(label string, example runtime.Object) func(metav1.Object, runtime.Object) string {
	switch label {
	case NameField:
		return func(metadata metav1.Object, _ runtime.Object) string { return metadata.GetName() }
	case NamespaceField:
		return func(metadata metav1.Object, _ runtime.Object) string { return metadata.GetNamespace() }
	}
	at, known := s.slots[label]
	if !known || at < 0 || example == nil {
		return nil
	}
	field := s.Fields[at]
	if _, ok := example.(runtime.Unstructured); ok {
		return func(_ metav1.Object, object runtime.Object) string {
			return field.inContent(object.(runtime.Unstructured).UnstructuredContent())
		}
	}
	steps, ok := field.stepsIn(reflect.TypeOf(example))
	if !ok {
		return nil
	}
	return func(_ metav1.Object, object runtime.Object) string {
		return field.inStruct(reflect.ValueOf(object), steps)
	}
}

// inContent returns the field's value in the content of an unstructured object.
func (f Field) inContent(value any) string {
	for _, key := range f.JSON {
		if list, _ := value.([]any); key == FirstInJSON && len(list) > 0 {
			value = list[0]
		} else {
			object, _ := value.(map[string]any)
			value = object[key]
		}
	}
	if value == nil {
		return f.Type.Absent()
	}
	return fmt.Sprint(value)
}

// stepsIn finds the field in a Go type. Each step is the index of a struct's field, or
// nil for a list's first element.
func (f Field) stepsIn(t reflect.Type) (steps [][]int, ok bool) {
	for _, key := range f.JSON {
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if key == FirstInJSON && t.Kind() == reflect.Slice {
			steps, t = append(steps, nil), t.Elem()
			continue
		}
		member, ok := memberTagged(t, key)
		if !ok {
			return nil, false
		}
		steps, t = append(steps, member.Index), member.Type
	}
	optional := t.Kind() == reflect.Pointer
	if optional {
		t = t.Elem()
	}
	switch t.Kind() {
	case reflect.String:
		return steps, true
	case reflect.Bool, reflect.Int32, reflect.Int64:
		// In a custom resource an absent field has the value "". A Go bool or integer that is not a
		// pointer cannot tell absent from false or 0.
		return steps, optional || f.Type != Text
	default:
		return nil, false
	}
}

func memberTagged(t reflect.Type, key string) (reflect.StructField, bool) {
	if t.Kind() == reflect.Struct {
		for member := range t.Fields() {
			if name, _, _ := strings.Cut(member.Tag.Get("json"), ","); name == key {
				return member, true
			}
		}
	}
	return reflect.StructField{}, false
}

// inStruct returns the field's value in a typed object, by the steps that stepsIn found.
func (f Field) inStruct(value reflect.Value, steps [][]int) string {
	for _, step := range steps {
		switch value = reflect.Indirect(value); {
		case !value.IsValid(), step == nil && value.Len() == 0:
			return f.Type.Absent()
		case step == nil:
			value = value.Index(0)
		default:
			value = value.FieldByIndex(step)
		}
	}
	switch value = reflect.Indirect(value); {
	case !value.IsValid():
		return f.Type.Absent()
	case value.Kind() == reflect.String:
		return value.String()
	case value.CanInt():
		return fmt.Sprint(value.Int())
	default:
		return fmt.Sprint(value.Bool())
	}
}
