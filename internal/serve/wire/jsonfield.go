package wire

import (
	"cmp"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// A jsonMember is one key and value of a JSON object.
type jsonMember struct{ key, value gjson.Result }

// A jsonReader finds values in valid JSON. It keeps its first error, and takes a
// value that it cannot read for an absent one.
type jsonReader struct{ err error }

func (r *jsonReader) fail(err error) { r.err = cmp.Or(r.err, err) }

// members returns those of an object, so that it is scanned once however many
// are needed. Any other value has none.
func members(object gjson.Result) []jsonMember {
	if !object.IsObject() {
		return nil
	}
	found := make([]jsonMember, 0, 8)
	for key, value := range object.ForEach {
		found = append(found, jsonMember{key, value})
	}
	return found
}

// one returns the value of a key. Decoders differ on a key that appears twice,
// and kube-apiserver never writes that, so it is refused.
func (r *jsonReader) one(object []jsonMember, key string) gjson.Result {
	var found gjson.Result
	for i := range object {
		if object[i].key.Str != key {
			continue
		}
		if found.Exists() {
			r.fail(fmt.Errorf("JSON key %q appears twice", key))
		}
		found = object[i].value
	}
	return found
}

// at returns the value at the end of a path through nested objects.
func (r *jsonReader) at(object []jsonMember, path []string) gjson.Result {
	value := r.one(object, path[0])
	for _, step := range path[1:] {
		if step == selector.FirstInJSON && value.IsArray() {
			value = value.Get("0")
		} else {
			value = r.one(members(value), step)
		}
	}
	return value
}

// text returns a string, or "" for null, in memory that does not keep the rest of
// the object alive.
func (r *jsonReader) text(value gjson.Result) string {
	if value.Type != gjson.String && value.Type != gjson.Null || !utf8.ValidString(value.Str) {
		r.fail(fmt.Errorf("JSON value %.40q is not text", value.Raw))
	}
	return strings.Clone(value.Str)
}

// field returns what a field selector is compared with.
func (r *jsonReader) field(object []jsonMember, field selector.Field) string {
	switch value := r.at(object, field.JSON); value.Type {
	case gjson.Null:
		return field.Type.Absent()
	case gjson.String:
		return r.text(value)
	default:
		// A custom resource may hold any value, if it is older than its schema.
		var decoded any
		r.fail(utiljson.Unmarshal([]byte(value.Raw), &decoded))
		return fmt.Sprint(decoded)
	}
}
