package apidocs

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// kubernetesDefinitions starts the name of the definition of each of Kubernetes' own types.
const kubernetesDefinitions = "io.k8s."

// schemas derives OpenAPI v2 schemas from Go types, under the names that kube-apiserver
// gives them. What Kubernetes says only in comments, such as which fields are required
// and how lists merge, is beyond reflection and is left out.
type schemas struct {
	described   map[reflect.Type]Type
	definitions spec.Definitions // of every struct met so far
}

// A scalar is a struct that encodes as one value, such as a Time or a Quantity.
type scalar interface {
	OpenAPISchemaType() []string
	OpenAPISchemaFormat() string
}

// kind is of, for a type that is a kind in the given version.
func (s schemas) kind(version schema.GroupVersion, t reflect.Type) *spec.Schema {
	reference := s.of(t)
	definition := s.definitions[definitionName(t)]
	definition.AddExtension(kindExtension, []metav1.GroupVersionKind{metav1.GroupVersionKind(version.WithKind(t.Name()))})
	s.definitions[definitionName(t)] = definition
	return reference
}

// of returns the schema of a type. That of a struct refers to its definition.
func (s schemas) of(t reflect.Type) *spec.Schema {
	switch t.Kind() {
	case reflect.Pointer:
		return s.of(t.Elem())
	case reflect.Map:
		return spec.MapProperty(s.of(t.Elem()))
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return spec.StrFmtProperty("byte")
		}
		return spec.ArrayProperty(s.of(t.Elem()))
	case reflect.Struct:
		name := definitionName(t)
		if _, met := s.definitions[name]; !met {
			s.definitions[name] = spec.Schema{} // the type may contain itself
			s.definitions[name] = s.object(t)
		}
		return spec.RefSchema("#/definitions/" + name)
	default:
		return new(spec.Schema).Typed(common.OpenAPITypeFormat(t.Kind().String()))
	}
}

// object returns the definition of a struct.
func (s schemas) object(t reflect.Type) spec.Schema {
	about := s.describe(t)
	definition := spec.Schema{SchemaProps: spec.SchemaProps{Description: about.Description, Type: []string{"object"}, Required: about.Required}}
	switch value := reflect.New(t).Interface().(type) {
	case scalar:
		definition.Type, definition.Format = value.OpenAPISchemaType(), value.OpenAPISchemaFormat()
		return definition
	case json.Marshaler: // such as RawExtension, whose fields say nothing of its form
		return definition
	}

	definition.Properties = map[string]spec.Schema{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "-" || !field.IsExported():
		case name == "" && field.Anonymous:
			maps.Copy(definition.Properties, s.object(field.Type).Properties)
		default:
			name = cmp.Or(name, field.Name)
			definition.Properties[name] = *s.of(field.Type).WithDescription(about.Fields[name])
		}
	}
	return definition
}

func (s schemas) describe(t reflect.Type) Type {
	// Any other type would have the method only from a type that it embeds.
	documented, ok := reflect.TypeAssert[interface{ SwaggerDoc() map[string]string }](reflect.New(t))
	if !ok || !strings.HasPrefix(definitionName(t), kubernetesDefinitions) {
		return s.described[t]
	}
	fields := documented.SwaggerDoc()
	return Type{Description: fields[""], Fields: fields}
}

func definitionName(t reflect.Type) string {
	return util.ToRESTFriendlyName(t.PkgPath() + "." + t.Name())
}
