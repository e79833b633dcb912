package wire

import (
	"bytes"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/protofield"
	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// stored returns o as a mirror holds it.
func stored(t rapid.TB, e Encoding, k kind, o object) *Object {
	t.Helper()
	parsed, err := e.Parse(embedded(e, o), k.schema)
	if err != nil {
		t.Fatalf("Parse in %s: %v", e.MediaType(), err)
	}
	return parsed
}

func wantAttributes(t rapid.TB, got, want selector.Attributes) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("attributes (-want +got):\n%s", diff)
	}
}

func wantBytes(t rapid.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("bytes (-want +got):\n%s", cmp.Diff(string(want), string(got)))
	}
}

// This is what checks the JSON paths and protobuf numbers in the selector's table.
func TestParseReadsWhatKubeAPIServerSelectsBy(t *testing.T) {
	for _, k := range kinds {
		t.Run(path.Join(k.Kind, k.Version), func(t *testing.T) {
			property.Check(t, func(t *rapid.T) {
				o := k.draw(t)
				for _, e := range k.encodings() {
					got := stored(t, e, k, o)
					wantAttributes(t, got.Attributes, attributesOf(k, o))
					if got.Key != Key(o.GetNamespace(), o.GetName()) || formatRV(got.RV) != o.GetResourceVersion() {
						t.Fatalf("got %q at %d, want it at %s", got.Key, got.RV, o.GetResourceVersion())
					}
				}
			})
		})
	}
}

func TestAbsentFieldsHaveTheirZeroValue(t *testing.T) {
	for _, k := range kinds {
		o := k.empty()
		o.SetResourceVersion("1")
		for _, e := range k.encodings() {
			wantAttributes(t, stored(t, e, k, o).Attributes, attributesOf(k, o))
		}
	}
}

func TestCustomResourceParsesAsProtobufMetadataWhateverItsFields(t *testing.T) {
	o := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "w", ResourceVersion: "1"}}
	got := stored(t, Protobuf, widgets, transformed(Format{Metadata: "v1"}, o))
	wantAttributes(t, got.Attributes, selector.Attributes{Name: "w", Fields: make([]string, len(widgets.schema.Fields))})
}

func TestCustomFieldsAreSpelledAsKubeAPIServerSpellsThem(t *testing.T) {
	for spec, want := range map[string][2]string{
		`{"color":"a\u003cb","size":{"0":7}}`:  {"a<b", "7"},
		`{"color":false,"size":{"0":null}}`:    {"false", ""},
		`{"color":0.00001,"size":["first"]}`:   {"1e-05", ""},
		`{"color":{"a":[1]},"size":"[\"x\"]"}`: {"map[a:[1]]", ""},
	} {
		o, err := JSON.Parse([]byte(`{"metadata":{"resourceVersion":"1"},"spec":`+spec+`}`), widgets.schema)
		if err != nil {
			t.Fatal(err)
		}
		if got := o.Fields[:2]; !slices.Equal(got, want[:]) {
			t.Errorf("the fields of %s are %q, want %q", spec, got, want)
		}
	}
}

func TestParseRefusesWhatIsMalformedOrAmbiguous(t *testing.T) {
	for name, raw := range map[string]string{
		"nothing":               ``,
		"a list":                `[{"metadata":{"resourceVersion":"1"}}]`,
		"cut short":             `{"metadata":{"resourceVersion":"1"}`,
		"space before":          ` {"metadata":{"resourceVersion":"1"}}`,
		"space after":           `{"metadata":{"resourceVersion":"1"}} `,
		"no metadata":           `{"spec":{"metadata":{"resourceVersion":"1"}}}`,
		"no RV":                 `{"metadata":{"name":"a"}}`,
		"RV that is no text":    `{"metadata":{"resourceVersion":1}}`,
		"RV that is a word":     `{"metadata":{"resourceVersion":"one"}}`,
		"name not in UTF-8":     "{\"metadata\":{\"name\":\"\xff\",\"resourceVersion\":\"1\"}}",
		"metadata twice":        `{"metadata":{"resourceVersion":"1"},"metadata":{"name":"a"}}`,
		"name twice":            `{"metadata":{"name":"a","n\u0061me":"b","resourceVersion":"1"}}`,
		"label twice":           `{"metadata":{"labels":{"a":"1","b":"","a":"2"},"resourceVersion":"1"}}`,
		"label that is no text": `{"metadata":{"labels":{"a":1},"resourceVersion":"1"}}`,
		"field twice":           `{"metadata":{"resourceVersion":"1"},"spec":{"nodeName":null,"nodeName":"b"}}`,
	} {
		if o, err := JSON.Parse([]byte(raw), pods.schema); err == nil {
			t.Errorf("JSON, %s: accepted as %+v", name, o)
		}
	}

	rv := protofield.Append(nil, metadataRV, "1")
	label := protofield.Append(nil, metadataLabels, protofield.Append(nil, 1, "a"))
	metadata := func(fields ...[]byte) []byte { return protofield.Append(nil, bodyMetadata, slices.Concat(fields...)) }
	enveloped := func(body ...[]byte) []byte {
		return protofield.Append([]byte(magic), envelopeBody, slices.Concat(body...))
	}
	sound := enveloped(metadata(rv, label))
	if _, err := Protobuf.Parse(sound, pods.schema); err != nil {
		t.Fatal(err)
	}
	for name, raw := range map[string][]byte{
		"nothing":               nil,
		"no magic":              sound[len(magic):],
		"cut short":             sound[:len(sound)-1],
		"no metadata":           enveloped(),
		"no RV":                 enveloped(metadata(label)),
		"metadata twice":        enveloped(metadata(rv), metadata(label)),
		"RV twice":              enveloped(metadata(rv, rv)),
		"label twice":           enveloped(metadata(rv, label, label)),
		"name that is a number": enveloped(metadata([]byte{0x08, 0x01}, rv)),
	} {
		if o, err := Protobuf.Parse(raw, pods.schema); err == nil {
			t.Errorf("protobuf, %s: accepted as %+v", name, o)
		}
	}
}

func TestWithRVChangesOnlyTheResourceVersion(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		k, f := drawFormat(t)
		o, rv := k.draw(t), rapid.Uint64().Draw(t, "rv")
		raw := embedded(f.Encoding, o)
		got := f.Encoding.WithRV(raw, rv)
		wantBytes(t, raw, embedded(f.Encoding, o))

		o.SetResourceVersion(formatRV(rv))
		wantBytes(t, got, embedded(f.Encoding, o))
	})
}

// Each length that encloses the resourceVersion gains a byte somewhere in this range.
func TestWithRVCorrectsLengthsThatChangeSize(t *testing.T) {
	for size := range 160 {
		o := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("n", size), ResourceVersion: "9"}}
		short := embedded(Protobuf, o)
		o.ResourceVersion = "1000000"
		long := embedded(Protobuf, o)
		wantBytes(t, Protobuf.WithRV(short, 1000000), long)
		wantBytes(t, Protobuf.WithRV(long, 9), short)
	}
}

func TestSizeCountsTheBytesAndTheAttributes(t *testing.T) {
	long := strings.Repeat("x", 1000)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: long, ResourceVersion: "1", Labels: map[string]string{"a": long}},
		Spec:       corev1.PodSpec{NodeName: long},
	}
	for _, e := range pods.encodings() {
		o := stored(t, e, pods, pod)
		if beside := o.Size() - int64(cap(o.Raw)); beside < 3000 || beside > 3500 {
			t.Errorf("in %s, Size counts %d bytes beside the stored ones, want a little over 3000", e.MediaType(), beside)
		}
	}
}
