package wire

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	runtimeserializer "k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A stream is a framing and kube-apiserver's serializers for it.
type stream struct {
	Framing
	official runtime.SerializerInfo
}

var (
	jsonStream     = newStream(JSON, runtime.ContentTypeJSON)
	protobufStream = newStream(Protobuf, runtime.ContentTypeProtobuf)
	cborStream     = newStream(cborFraming{}, runtime.ContentTypeCBOR)
)

func newStream(framing Framing, mediaType string) stream {
	codecs := runtimeserializer.NewCodecFactory(scheme.Scheme, runtimeserializer.WithSerializer(cbor.NewSerializerInfo))
	info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), mediaType)
	return stream{framing, info}
}

func everyStream(t *testing.T, check func(*testing.T, stream)) {
	for _, s := range []stream{jsonStream, protobufStream, cborStream} {
		t.Run(s.official.MediaTypeSubType, func(t *testing.T) { check(t, s) })
	}
}

func (s stream) event(t watch.EventType, o runtime.Object) Event {
	if s.Framing == JSON {
		return Event{Type: t, Object: embedded(JSON, o)}
	}
	return Event{Type: t, Object: must(runtime.Encode(s.official.Serializer, o))}
}

func (s stream) officialMessage(e Event) []byte {
	event := &metav1.WatchEvent{Type: string(e.Type), Object: runtime.RawExtension{Raw: e.Object}}
	return must(runtime.Encode(s.official.StreamSerializer.Serializer, event))
}

func (s stream) officialFrames(events ...Event) []byte {
	var out bytes.Buffer
	for _, e := range events {
		must(s.official.StreamSerializer.NewFrameWriter(&out).Write(s.officialMessage(e)))
	}
	return out.Bytes()
}

// readAll returns the events of a stream and the error that ended it.
func (s stream) readAll(r io.Reader) ([]Event, error) {
	var events []Event
	for read := s.ReadEvents(r); ; {
		e, err := read()
		if err != nil {
			return events, err
		}
		events = append(events, e)
	}
}

func wantEvents(t rapid.TB, got, want []Event) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b Event) bool { return a.Type == b.Type && bytes.Equal(a.Object, b.Object) }) {
		t.Fatalf("got the events\n%q, want\n%q", got, want)
	}
}

func TestEventsAreFramedAndReadAsKubeAPIServerDoes(t *testing.T) {
	everyStream(t, func(t *testing.T, s stream) {
		property.Check(t, func(t *rapid.T) {
			k := rapid.SampledFrom(kinds).Filter(func(k kind) bool { return !k.custom() || s.Framing != Protobuf }).Draw(t, "kind")
			types := rapid.SampledFrom([]watch.EventType{watch.Added, watch.Modified, watch.Deleted, watch.Bookmark})
			var events []Event
			var frames []byte
			for _, eventType := range rapid.SliceOfN(types, 0, 2).Draw(t, "types") {
				e := s.event(eventType, k.draw(t))
				events, frames = append(events, e), s.AppendFrame(frames, e)
				wantBytes(t, s.AppendMessage([]byte("kept"), e), append([]byte("kept"), s.officialMessage(e)...))
			}
			wantBytes(t, frames, s.officialFrames(events...))

			// They are compared after the last read, so one that shared memory would show.
			got, err := s.readAll(iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(frames))))
			if !errors.Is(err, io.EOF) {
				t.Fatalf("the stream ended with %v", err)
			}
			wantEvents(t, got, events)
		})
	})
}

func TestErrorEventIsKubeAPIServersBytes(t *testing.T) {
	everyStream(t, func(t *testing.T, s stream) {
		for _, err := range []*apierrors.StatusError{
			apierrors.NewResourceExpired("too old resource version: 1 (2)"),
			apierrors.NewTooManyRequests("<\"\xff\n>", 1),
		} {
			status := err.Status()
			got := s.ErrorEvent(status)
			status.APIVersion, status.Kind = "v1", "Status"
			wantBytes(t, s.AppendFrame(nil, got), s.officialFrames(s.event(watch.Error, &status)))
		}
	})
}

func TestStreamThatIsCutShortNeverEndsCleanly(t *testing.T) {
	everyStream(t, func(t *testing.T, s stream) {
		e := s.event(watch.Bookmark, officialBookmark(pods, 1, true, nil))
		frame := s.officialFrames(e)
		whole := len(frame)
		if s.Framing == JSON {
			whole-- // the newline is not part of the event
		}
		for cut := 1; cut < whole; cut++ {
			got, err := s.readAll(bytes.NewReader(slices.Concat(frame, frame[:cut])))
			if errors.Is(err, io.EOF) {
				t.Errorf("a stream cut %d bytes into an event ended cleanly", cut)
			}
			wantEvents(t, got, []Event{e})
		}
	})
}

func TestReadErrorIsPassedOn(t *testing.T) {
	everyStream(t, func(t *testing.T, s stream) {
		frame := s.officialFrames(s.event(watch.Added, pods.empty()))
		for cut := range len(frame) + 1 {
			if _, err := s.readAll(io.MultiReader(bytes.NewReader(frame[:cut]), iotest.ErrReader(errBroken))); !errors.Is(err, errBroken) {
				t.Errorf("a stream that broke after %d bytes ended with %v", cut, err)
			}
		}
	})
}

func TestEventWithAnUnknownTypeOrNoObjectIsRefused(t *testing.T) {
	everyStream(t, func(t *testing.T, s stream) {
		for _, e := range []Event{s.event(`ADDED","x":"`, pods.empty()), s.event("", pods.empty()), {Type: watch.Added}} {
			if got, err := s.readAll(bytes.NewReader(s.officialFrames(e))); len(got) > 0 || errors.Is(err, io.EOF) {
				t.Errorf("%s %q was read as %v, %v", e.Type, e.Object, got, err)
			}
		}
	})
}

func TestKeysOfAJSONEventAreCaseSensitive(t *testing.T) {
	got, _ := jsonStream.readAll(bytes.NewBufferString(`{"type":"ADDED","object":{},"Type":"DELETED","OBJECT":[]}`))
	wantEvents(t, got, []Event{{Type: watch.Added, Object: []byte("{}")}})
}

func TestCorruptFrameLengthIsNotAllocated(t *testing.T) {
	_, err := protobufStream.readAll(io.MultiReader(bytes.NewBufferString("\xff\xff\xff\xff"), iotest.ErrReader(errBroken)))
	if errors.Is(err, errBroken) {
		t.Error("the reader went on to read a frame of 4 GiB")
	}
}

func TestDeepAndLongObjectsPassThrough(t *testing.T) {
	var deep any = "bottom"
	for range 100 {
		deep = map[string]any{"properties": deep}
	}
	for _, spec := range []any{deep, make([]any, 140_000)} {
		o := widgets.empty().(*unstructured.Unstructured)
		o.Object["spec"] = spec
		for _, s := range []stream{jsonStream, cborStream} {
			e := s.event(watch.Added, o)
			got, err := s.readAll(bytes.NewReader(s.AppendFrame(nil, e)))
			if !errors.Is(err, io.EOF) {
				t.Fatalf("%s: %v", s.StreamType(), err)
			}
			wantEvents(t, got, []Event{e})
		}
	}
}

func TestFramingFollowsTheContentType(t *testing.T) {
	for contentType, want := range map[string]Framing{
		"application/json": JSON,
		"application/json;as=Table;v=v1;g=meta.k8s.io":     JSON,
		"application/vnd.kubernetes.protobuf;stream=watch": Protobuf,
		"application/cbor-seq":                             cborFraming{},
		"application/yaml":                                 nil,
		"":                                                 nil,
	} {
		got, err := FramingOf(contentType)
		if got != want || (err != nil) != (want == nil) {
			t.Errorf("FramingOf(%q) = %T, %v", contentType, got, err)
		}
		if got != nil && must(FramingOf(got.StreamType())) != got {
			t.Errorf("%T does not recognize its own content type", got)
		}
	}
}
