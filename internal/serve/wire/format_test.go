package wire

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	metav1beta1 "k8s.io/apimachinery/pkg/apis/meta/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// wantAnswer wants the same bytes. Only the metadata of a custom resource, once cut
// out, may have its keys in another order.
func wantAnswer(t rapid.TB, k kind, f Format, got, want []byte) {
	t.Helper()
	if !k.custom() || f.Metadata == "" {
		wantBytes(t, got, want)
		return
	}
	var gotValue, wantValue any
	if err := errors.Join(utiljson.Unmarshal(got, &gotValue), utiljson.Unmarshal(want, &wantValue)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(wantValue, gotValue); diff != "" || len(got) != len(want) {
		t.Fatalf("got %d bytes, want %d (-want +got):\n%s", len(got), len(want), diff)
	}
}

func writtenObject(t rapid.TB, f Format, o *Object) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := f.WriteObject(&out, o); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func writtenList(t rapid.TB, f Format, k kind, metadata metav1.ListMeta, items ...*Object) []byte {
	t.Helper()
	var out bytes.Buffer
	listType := metav1.TypeMeta{APIVersion: k.GroupVersion().String(), Kind: k.Kind + "List"}
	if err := f.WriteList(&out, List{Type: listType, Meta: metadata, Custom: k.custom(), Items: items}); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// officialList returns a list as kube-apiserver passes it to its serializer.
func officialList(f Format, k kind, metadata metav1.ListMeta, objects []object) runtime.Object {
	var items []runtime.Object
	for _, o := range objects {
		item := transformed(f, o).DeepCopyObject()
		if !k.custom() && f.Metadata == "" {
			item.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		}
		items = append(items, item)
	}

	var list runtime.Object
	gvk := k.GroupVersion().WithKind(k.Kind + "List")
	switch {
	case f.Metadata == "v1":
		list, gvk = &metav1.PartialObjectMetadataList{}, metav1.SchemeGroupVersion.WithKind(MetadataListKind)
	case f.Metadata == "v1beta1":
		list, gvk = &metav1beta1.PartialObjectMetadataList{}, metav1beta1.SchemeGroupVersion.WithKind(MetadataListKind)
	case k.custom():
		list = &unstructured.UnstructuredList{}
	default:
		list = must(scheme.Scheme.New(gvk))
	}
	list.GetObjectKind().SetGroupVersionKind(gvk)
	// Storage makes an empty list's items non-nil. The cut to metadata does not.
	if len(items) > 0 || f.Metadata == "" {
		if err := meta.SetList(list, items); err != nil {
			panic(err)
		}
	}
	accessor := must(meta.ListAccessor(list))
	accessor.SetResourceVersion(metadata.ResourceVersion)
	accessor.SetContinue(metadata.Continue)
	accessor.SetRemainingItemCount(metadata.RemainingItemCount)
	return list
}

// everyFormat runs check for each form of a built-in and of a custom resource.
func everyFormat(t *testing.T, check func(*testing.T, kind, Format)) {
	for _, k := range []kind{builtInKind(appsv1.SchemeGroupVersion.WithKind("ControllerRevision")), widgets} {
		for _, e := range k.encodings() {
			for _, metadata := range []string{"", "v1", "v1beta1"} {
				for _, pretty := range slices.Compact([]bool{false, e == JSON}) {
					f := Format{Encoding: e, Metadata: metadata, Pretty: pretty}
					t.Run(fmt.Sprintf("%s,%T,%s,pretty=%t", k.Kind, e, metadata, pretty), func(t *testing.T) { check(t, k, f) })
				}
			}
		}
	}
}

func TestObjectsAreKubeAPIServersBytes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		k, f := drawFormat(t)
		o := k.draw(t)
		held := stored(t, f.Encoding, k, o)
		wantAnswer(t, k, f, writtenObject(t, f, held), must(runtime.Encode(serializer(f), transformed(f, o))))
		wantAnswer(t, k, f, f.Event(watch.Added, held.Raw).Object, embedded(f.Encoding, transformed(f, o)))
		wantBytes(t, held.Raw, embedded(f.Encoding, o))
	})
}

func wantList(t rapid.TB, k kind, f Format, metadata metav1.ListMeta, objects []object) {
	t.Helper()
	var items []*Object
	for _, o := range objects {
		items = append(items, stored(t, f.Encoding, k, o))
	}
	want := must(runtime.Encode(serializer(f), officialList(f, k, metadata, objects)))
	wantAnswer(t, k, f, writtenList(t, f, k, metadata, items...), want)
}

func TestListsAreKubeAPIServersBytes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		k, f := drawFormat(t)
		metadata := metav1.ListMeta{
			ResourceVersion:    formatRV(rapid.Uint64().Draw(t, "rv")),
			Continue:           rapid.StringMatching(`[\w-]*`).Draw(t, "continue"),
			RemainingItemCount: rapid.Ptr(rapid.Int64Min(1), true).Draw(t, "remaining"),
		}
		objects := make([]object, rapid.IntRange(0, 3).Draw(t, "length"))
		for i := range objects {
			objects[i] = k.draw(t)
		}
		wantList(t, k, f, metadata, objects)
	})
}

func TestListsOfNoneOneAndTwoAreRightInEveryFormat(t *testing.T) {
	everyFormat(t, func(t *testing.T, k kind, f Format) {
		o := k.empty()
		o.SetResourceVersion("1")
		for length := range 3 {
			wantList(t, k, f, metav1.ListMeta{ResourceVersion: "2"}, slices.Repeat([]object{o}, length))
		}
	})
}

func TestCustomResourcesHeldAsProtobufMetadataAreServedInEitherVersion(t *testing.T) {
	o := widgets.empty()
	o.SetResourceVersion("1")
	held := stored(t, Protobuf, widgets, transformed(Format{Metadata: "v1"}, o))
	for _, version := range []string{"v1", "v1beta1"} {
		f, metadata := Format{Encoding: Protobuf, Metadata: version}, metav1.ListMeta{ResourceVersion: "2"}
		wantBytes(t, writtenObject(t, f, held), embedded(Protobuf, transformed(f, o)))
		wantBytes(t, writtenList(t, f, widgets, metadata, held), embedded(Protobuf, officialList(f, widgets, metadata, []object{o})))
	}
}

func officialBookmark(k kind, rv uint64, endsInitialEvents bool, annotations map[string]string) object {
	o := k.empty()
	o.SetResourceVersion(formatRV(rv))
	var metadata metav1.ObjectMeta
	for key, value := range annotations {
		metav1.SetMetaDataAnnotation(&metadata, key, value)
	}
	if endsInitialEvents {
		metav1.SetMetaDataAnnotation(&metadata, metav1.InitialEventsAnnotationKey, "true")
	}
	o.SetAnnotations(metadata.Annotations)
	return o
}

func TestBookmarksAreKubeAPIServersBytes(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		k, f := drawFormat(t)
		rv, ends := rapid.Uint64().Draw(t, "rv"), rapid.Bool().Draw(t, "ends initial events")
		template := officialBookmark(k, 7, rapid.Bool().Draw(t, "template ends initial events"), nil)

		got := f.Bookmark(embedded(f.Encoding, template), rv, ends)
		wantAnswer(t, k, f, got.Object, embedded(f.Encoding, transformed(f, officialBookmark(k, rv, ends, nil))))
		if got.Type != watch.Bookmark || got.EndsInitialEvents() != ends {
			t.Fatalf("got a %s with EndsInitialEvents() = %t", got.Type, got.EndsInitialEvents())
		}
	})
}

func TestWholeBookmarksKeepTheAnnotationsThatConversionAdds(t *testing.T) {
	added := map[string]string{appsv1.DeprecatedTemplateGeneration: "0"}
	everyFormat(t, func(t *testing.T, k kind, f Format) {
		template := embedded(f.Encoding, officialBookmark(k, 7, true, added))
		kept := added
		if f.Metadata != "" {
			kept = nil
		}
		for _, ends := range []bool{false, true} {
			wantAnswer(t, k, f, f.Bookmark(template, 8, ends).Object, embedded(f.Encoding, transformed(f, officialBookmark(k, 8, ends, kept))))
		}
	})
}

func TestOnlyABookmarkEndsInitialEvents(t *testing.T) {
	if (Event{Type: watch.Added, Object: embedded(JSON, officialBookmark(pods, 1, true, nil))}).EndsInitialEvents() {
		t.Error("an object with the annotation was taken for the end")
	}
}

// A brokenWriter fails every write after the first few.
type brokenWriter struct{ working int }

var errBroken = errors.New("broken pipe")

func (w *brokenWriter) Write(p []byte) (int, error) {
	if w.working--; w.working < 0 {
		return 0, errBroken
	}
	return len(p), nil
}

func TestListStopsAtTheFirstFailedWrite(t *testing.T) {
	everyFormat(t, func(t *testing.T, k kind, f Format) {
		list := List{Custom: k.custom(), Items: slices.Repeat([]*Object{stored(t, f.Encoding, k, officialBookmark(k, 1, false, nil))}, 10)}
		for working := range 4 {
			w := &brokenWriter{working}
			if err := f.WriteList(w, list); !errors.Is(err, errBroken) || w.working != -1 {
				t.Errorf("got %v after %d failed writes", err, -w.working)
			}
		}
	})
}

func TestAcceptAsksForTheFormat(t *testing.T) {
	metadata := Format{Encoding: Protobuf, Metadata: "v1"}
	for got, want := range map[string]string{
		Format{Encoding: JSON}.Accept(true): "application/json",
		metadata.Accept(false):              "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
		metadata.Accept(true):               "application/vnd.kubernetes.protobuf;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
