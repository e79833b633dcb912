package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
)

// Between them, these have every type of field.
var (
	controllers = builtInKind(corev1.SchemeGroupVersion.WithKind("ReplicationController"))
	fuzzedKinds = []kind{pods, controllers, widgets}
)

func FuzzParseJSON(f *testing.F)     { fuzzParse(f, JSON) }
func FuzzParseProtobuf(f *testing.F) { fuzzParse(f, Protobuf) }

func FuzzReadEventsJSON(f *testing.F)     { fuzzReadEvents(f, jsonStream) }
func FuzzReadEventsProtobuf(f *testing.F) { fuzzReadEvents(f, protobufStream) }
func FuzzReadEventsCBOR(f *testing.F)     { fuzzReadEvents(f, cborStream) }

func seedObjects() []object {
	metadata := metav1.ObjectMeta{
		Namespace: "a", Name: "b", ResourceVersion: "12",
		Labels: map[string]string{"k": "v", "l": ""}, Annotations: map[string]string{"n": "<é>"},
	}
	return []object{
		&corev1.Pod{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metadata,
			Spec:   corev1.PodSpec{NodeName: "n", HostNetwork: true},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIPs: []corev1.PodIP{{IP: "127.0.0.1"}, {IP: "::1"}}},
		},
		&corev1.ReplicationController{ObjectMeta: metadata, Status: corev1.ReplicationControllerStatus{Replicas: -3}},
	}
}

// decodeAs decodes raw as client-go would, whatever kind it claims to be.
func decodeAs(k kind, e Encoding, raw []byte) (object, error) {
	o := k.empty()
	if u, ok := o.(*unstructured.Unstructured); ok {
		// kube-apiserver refuses a custom resource whose metadata is not an ObjectMeta.
		return u, errors.Join(utiljson.Unmarshal(raw, &u.Object), utiljson.Unmarshal(raw, &metav1.PartialObjectMetadata{}))
	}
	if e == JSON {
		return o, utiljson.Unmarshal(raw, o)
	}
	var envelope runtime.Unknown
	if _, _, err := serializer(Format{Encoding: e}).Decode(raw, nil, &envelope); err != nil {
		return nil, err
	}
	return o, o.(interface{ Unmarshal([]byte) error }).Unmarshal(envelope.Raw)
}

func fuzzParse(f *testing.F, e Encoding) {
	for _, o := range seedObjects() {
		f.Add(embedded(e, o))
	}
	f.Add([]byte(`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"resourceVersion":"1"},"spec":{"color":1.5,"size":{"0":[true]}},"top":"\ud83d\ude00"}`))
	f.Fuzz(func(t *testing.T, raw []byte) {
		for _, k := range fuzzedKinds {
			original := bytes.Clone(raw)
			parsed, err := e.Parse(raw, k.schema)
			if err != nil {
				continue
			}
			checkSplices(t, k, e, parsed)
			wantBytes(t, raw, original)
			if k.custom() && e == Protobuf {
				continue
			}

			want, err := decodeAs(k, e, raw)
			if err != nil {
				continue
			}
			wantAttributes(t, parsed.Attributes, attributesOf(k, want))
			if rv := bytes.TrimLeft([]byte(want.GetResourceVersion()), "0"); parsed.RV != 0 && string(rv) != formatRV(parsed.RV) {
				t.Fatalf("got the resourceVersion %d, want %s", parsed.RV, rv)
			}
			want.SetResourceVersion("34567")
			if got, err := decodeAs(k, e, e.WithRV(raw, 34567)); err != nil || !equality.Semantic.DeepEqual(got, want) {
				t.Fatalf("WithRV decodes as %+v, %v, want %+v", got, err, want)
			}
		}
	})
}

// checkSplices checks that all that is made from an accepted object can be read again.
func checkSplices(t *testing.T, k kind, e Encoding, o *Object) {
	reparse := func(raw []byte, schema *selector.Schema, rv uint64) selector.Attributes {
		t.Helper()
		got, err := e.Parse(raw, schema)
		if err != nil || got.RV != rv {
			t.Fatalf("%q parses as %+v, %v, want it at %d", raw, got, err, rv)
		}
		return got.Attributes
	}
	wantAttributes(t, reparse(e.WithRV(o.Raw, 34567), k.schema, 34567), o.Attributes)
	cut := Format{Encoding: e, Metadata: "v1"}.Event(watch.Added, o.Raw).Object
	wantAttributes(t, reparse(cut, selector.MetadataOnly, o.RV), selector.Attributes{Namespace: o.Namespace, Name: o.Name, Labels: o.Labels})

	for _, f := range []Format{{Encoding: e}, {Encoding: e, Pretty: true}, {Encoding: e, Metadata: "v1"}, {Encoding: e, Metadata: "v1beta1"}} {
		reparse(f.Bookmark(o.Raw, 89, true).Object, k.schema, 89)
		for _, answer := range [][]byte{writtenObject(t, f, o), writtenList(t, f, k, metav1.ListMeta{}, o, o)} {
			if e == JSON && !json.Valid(answer) {
				t.Fatalf("%+v wrote %q", f, answer)
			}
		}
	}
}

func fuzzReadEvents(f *testing.F, s stream) {
	for _, o := range seedObjects() {
		f.Add(s.officialFrames(s.event(watch.Added, o), s.ErrorEvent(metav1.Status{Code: 410})))
	}
	f.Fuzz(func(t *testing.T, frames []byte) {
		events, _ := s.readAll(bytes.NewReader(frames))

		official := s.official.StreamSerializer
		decoder := streaming.NewDecoder(official.NewFrameReader(io.NopCloser(bytes.NewReader(frames))), official.Serializer)
		for _, e := range events {
			var want metav1.WatchEvent
			if decoded, _, err := decoder.Decode(nil, &want); err != nil || decoded != &want {
				break
			}
			wantEvents(t, []Event{e}, []Event{{Type: watch.EventType(want.Type), Object: want.Object.Raw}})
		}

		var reframed []byte
		for _, e := range events {
			reframed = s.AppendFrame(reframed, e)
		}
		again, err := s.readAll(bytes.NewReader(reframed))
		if !errors.Is(err, io.EOF) {
			t.Fatalf("%v, framed again, ends with %v", events, err)
		}
		wantEvents(t, again, events)
	})
}
