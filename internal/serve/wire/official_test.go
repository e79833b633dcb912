package wire

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/meta"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/jsonpath"
	"pgregory.net/rapid"
	"sigs.k8s.io/randfill"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// This file makes random objects, and says what kube-apiserver's own code makes of them.

type object interface {
	runtime.Object
	metav1.Object
}

// A kind is one version of a resource.
type kind struct {
	schema.GroupVersionKind
	schema *selector.Schema
}

var (
	pods    = builtInKind(corev1.SchemeGroupVersion.WithKind("Pod"))
	widgets = kind{
		schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"},
		selector.Custom(true, []string{".spec.color", ".spec.size.0", ".top"}),
	}
	// kinds has every version of every resource with fields of its own, and one without.
	kinds = append([]kind{pods, widgets, builtInKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))}, kindsWithFields()...)
)

func builtInKind(gvk schema.GroupVersionKind) kind {
	resource, _ := meta.UnsafeGuessKindToResource(gvk)
	return kind{gvk, selector.BuiltIn(resource.GroupResource())}
}

func kindsWithFields() []kind {
	var found []kind
	for gvk := range scheme.Scheme.AllKnownTypes() {
		if k := builtInKind(gvk); len(k.schema.Fields) > 0 && k != pods {
			found = append(found, k)
		}
	}
	slices.SortFunc(found, func(a, b kind) int { return cmp.Compare(a.String(), b.String()) })
	return found
}

func (k kind) custom() bool { return k == widgets }

// encodings returns those in which kube-apiserver has whole objects of the kind.
func (k kind) encodings() []Encoding {
	if k.custom() {
		return []Encoding{JSON}
	}
	return []Encoding{JSON, Protobuf}
}

func (k kind) empty() object {
	var o object = &unstructured.Unstructured{}
	if !k.custom() {
		o = must(scheme.Scheme.New(k.GroupVersionKind)).(object)
	}
	o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return o
}

func (k kind) draw(t *rapid.T) object {
	source := rand.NewSource(rapid.Int64().Draw(t, "contents"))
	filler := fuzzer.FuzzerFor(metafuzzer.Funcs, source, scheme.Codecs).NilChance(0.3).NumElements(0, 2).Funcs(
		func(entry *metav1.ManagedFieldsEntry, _ randfill.Continue) {
			entry.FieldsV1 = metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{},"f:name":{}}}`)
		},
	)
	o := k.empty()
	if u, ok := o.(*unstructured.Unstructured); ok {
		var metadata metav1.ObjectMeta
		filler.Fill(&metadata)
		u.Object["metadata"] = must(runtime.DefaultUnstructuredConverter.ToUnstructured(&metadata))
		// Some of these come before the metadata, and some look like it.
		for _, key := range []string{"data", "spec", "top"} {
			u.Object[key] = jsonValue(3).Draw(t, key)
		}
		return u
	}
	filler.Fill(o)
	o.GetObjectKind().SetGroupVersionKind(k.GroupVersionKind)
	return o
}

func jsonValue(depth int) *rapid.Generator[any] {
	scalar := rapid.OneOf(
		rapid.String().AsAny(), rapid.Int64().AsAny(), rapid.Bool().AsAny(),
		rapid.SampledFrom([]any{nil, 0.5, 1e-7, 1e30, `{"color":"red"}`, `[1]`, `<\"&>`}),
	)
	if depth == 0 {
		return scalar
	}
	keys := rapid.SampledFrom([]string{"color", "size", "0", "metadata", "resourceVersion"})
	inner := jsonValue(depth - 1)
	return rapid.OneOf(rapid.MapOfN(keys, inner, 0, 4).AsAny(), scalar, rapid.SliceOfN(inner, 1, 2).AsAny())
}

// drawFormat returns a kind, and a form in which it is served.
func drawFormat(t *rapid.T) (kind, Format) {
	k := rapid.SampledFrom(kinds).Draw(t, "kind")
	return k, Format{
		Encoding: rapid.SampledFrom(k.encodings()).Draw(t, "encoding"),
		Metadata: rapid.SampledFrom([]string{"", "v1", "v1beta1"}).Draw(t, "metadata"),
		Pretty:   rapid.Bool().Draw(t, "pretty"),
	}
}

func serializer(f Format) runtime.Serializer {
	if f.Encoding == Protobuf {
		return protobuf.NewSerializerWithOptions(scheme.Scheme, scheme.Scheme, protobuf.SerializerOptions{StreamingCollectionsEncoding: true})
	}
	return json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme.Scheme, scheme.Scheme,
		json.SerializerOptions{Pretty: f.Pretty, StreamingCollectionsEncoding: true})
}

// embedded returns an object as it stands in a watch event.
func embedded(e Encoding, o runtime.Object) []byte {
	raw := must(runtime.Encode(serializer(Format{Encoding: e}), o))
	if e == JSON {
		return bytes.TrimSuffix(raw, []byte("\n"))
	}
	return raw
}

// transformed returns o as kube-apiserver passes it to its serializer.
func transformed(f Format, o object) object {
	if f.Metadata == "" {
		return o
	}
	partial := meta.AsPartialObjectMetadata(o)
	partial.SetGroupVersionKind(schema.GroupVersionKind{Group: "meta.k8s.io", Version: f.Metadata, Kind: "PartialObjectMetadata"})
	return partial
}

// attributesOf returns what kube-apiserver would select o by.
func attributesOf(k kind, o object) selector.Attributes {
	a := selector.Attributes{Namespace: o.GetNamespace(), Name: o.GetName()}
	for key, value := range o.GetLabels() {
		a.Labels = append(a.Labels, selector.Term{Key: key, Value: value})
	}
	slices.SortFunc(a.Labels, func(x, y selector.Term) int { return cmp.Compare(x.Key, y.Key) })
	for _, field := range k.schema.Fields {
		a.Fields = append(a.Fields, fieldOf(o, field.Label))
	}
	return a
}

// fieldOf knows nothing of the paths in the schema: it goes by the label.
func fieldOf(o object, label string) string {
	if u, ok := o.(*unstructured.Unstructured); ok {
		path := jsonpath.New(label).AllowMissingKeys(true)
		if err := path.Parse("{." + label + "}"); err != nil {
			panic(err)
		}
		if found := must(path.FindResults(u.Object))[0]; len(found) > 0 && found[0].Interface() != nil {
			return fmt.Sprint(found[0].Interface())
		}
		return ""
	}

	switch label {
	case "status.podIP":
		if ips := o.(*corev1.Pod).Status.PodIPs; len(ips) > 0 {
			return ips[0].IP
		}
		return ""
	case "status.successful":
		label = "status.succeeded"
	}
	value := reflect.ValueOf(o)
	for step := range strings.SplitSeq(label, ".") {
		value = reflect.Indirect(value).FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, step) })
	}
	if value.Kind() == reflect.Pointer && value.IsNil() {
		return ""
	}
	return fmt.Sprint(reflect.Indirect(value).Interface())
}
