package frames

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/protofield"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// text is mostly short, and at times long enough to need more bytes for its length.
var text = rapid.OneOf(rapid.String(), rapid.Map(rapid.OneOf(rapid.IntRange(100, 130), rapid.IntRange(16360, 16390)), func(n int) string {
	return strings.Repeat("x", n)
}))

var anyRequest = rapid.Custom(func(t *rapid.T) v1alpha1.Request {
	r := v1alpha1.Request{ID: rapid.Int64().Draw(t, "id")}
	if rapid.Bool().Draw(t, "closes") {
		r.CloseWatch = &v1alpha1.CloseWatch{Channel: rapid.Int64().Draw(t, "channel")}
		return r
	}
	r.Watch = &v1alpha1.Watch{Accept: text.Draw(t, "accept"), Selector: rapid.Make[v1alpha1.GetOperation]().Draw(t, "selector")}
	r.Watch.Selector.Options.TypeMeta = metav1.TypeMeta{} // protobuf has no such fields
	return r
})

var eventTypes = []string{"ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"}

var anyMessage = rapid.OneOf(
	rapid.Just(v1alpha1.Message{}),
	rapid.Custom(func(t *rapid.T) v1alpha1.Message {
		r := &v1alpha1.Response{RequestID: rapid.Int64().Draw(t, "id"), Channel: rapid.Int64().Draw(t, "channel"), MediaType: text.Draw(t, "mediaType")}
		if r.Status = rapid.Make[*metav1.Status]().Draw(t, "status"); r.Status != nil {
			r.Status.TypeMeta = metav1.TypeMeta{}
		}
		return v1alpha1.Message{Response: r}
	}),
	rapid.Custom(func(t *rapid.T) v1alpha1.Message {
		return v1alpha1.Message{Channel: rapid.Int64().Draw(t, "channel"), Event: &metav1.WatchEvent{
			Type:   rapid.SampledFrom(eventTypes).Draw(t, "type"),
			Object: runtime.RawExtension{Raw: must(json.Marshal(map[string]string{"data": text.Draw(t, "data")}))},
		}}
	}),
)

func forEachProtocol(t *testing.T, test func(*testing.T, Protocol)) {
	for _, p := range []Protocol{JSON, Protobuf} {
		t.Run(p.Name(), func(t *testing.T) { test(t, p) })
	}
}

// frameOf draws what one frame may hold.
func frameOf[T any](t *rapid.T, p Protocol, element *rapid.Generator[T]) []T {
	if p.Binary() {
		return rapid.SliceOfN(element, 0, 4).Draw(t, "frame")
	}
	return []T{element.Draw(t, "frame")}
}

func encode[T any](appendTo func([]byte, *T) []byte, elements ...T) (frame []byte) {
	for i := range elements {
		frame = appendTo(frame, &elements[i])
	}
	return frame
}

// requestsIn returns all that a frame yields, with the error of each.
func requestsIn(p Protocol, frame []byte) (requests []v1alpha1.Request, errs []error) {
	for r, err := range p.Requests(frame) {
		requests, errs = append(requests, r), append(errs, err)
	}
	return requests, errs
}

// differences takes an empty slice for a nil one. cmp alone is slow on long objects.
func differences(want, got any) string {
	if reflect.DeepEqual(want, got) {
		return ""
	}
	return cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Comparer(func(a, b runtime.RawExtension) bool { return bytes.Equal(a.Raw, b.Raw) }))
}

func TestRequestsSurviveTheRoundTrip(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p Protocol) {
		property.Check(t, func(t *rapid.T) {
			want := frameOf(t, p, anyRequest)
			frame := encode(p.AppendRequest, want...)
			got, errs := requestsIn(p, frame)
			clear(frame)
			if diff := differences(want, got); diff != "" || errors.Join(errs...) != nil {
				t.Fatalf("errors: %v (-want +got):\n%s", errs, diff)
			}
		})
	})
}

func TestMessagesSurviveTheRoundTripAndTheReuseOfTheirFrame(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, p Protocol) {
		property.Check(t, func(t *rapid.T) {
			want := frameOf(t, p, anyMessage)
			frame := encode(p.AppendMessage, want...)
			got, err := p.Messages(frame)
			clear(frame)
			if diff := differences(want, got); diff != "" || err != nil {
				t.Fatalf("error: %v (-want +got):\n%s", err, diff)
			}
		})
	})
}

func TestBinaryFrameThatIsCutShortYieldsNothingFalse(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		whole := frameOf(t, Protobuf, anyRequest)
		last := encode(Protobuf.AppendRequest, anyRequest.Draw(t, "last"))
		frame := append(encode(Protobuf.AppendRequest, whole...), last[:rapid.IntRange(1, len(last)-1).Draw(t, "kept")]...)

		got, errs := requestsIn(Protobuf, frame)
		if diff := differences(append(whole, v1alpha1.Request{}), got); diff != "" || errs[len(whole)] == nil {
			t.Fatalf("errors: %v, want one at the end (-want +got):\n%s", errs, diff)
		}
	})
}

func TestMalformedRequestKeepsItsIDAndNamesTheCause(t *testing.T) {
	binary := func(request []byte) string {
		return string(protofield.Append(nil, 1, append(protofield.AppendInt(nil, 1, 7), request...)))
	}
	for _, tc := range []struct {
		protocol     Protocol
		frame, cause string
	}{
		{JSON, `{"id":7}`, "exactly one of"},
		{JSON, `{"id":7,"watch":{},"closeWatch":{}}`, "exactly one of"},
		{JSON, `{"id":7,"watch":{"selector":{"options":{"labelselector":"a"}}}}`, "labelselector"},
		{JSON, `{"id":7,"watch":{"selector":{"name":"a","name":"b"}}}`, "duplicate"},
		{JSON, `{"closeWatch":{"channel":"1"},"id":7}`, "channel"},
		{Protobuf, binary(nil), "exactly one of"},
		{Protobuf, binary(protofield.Append(protofield.Append(nil, 2, ""), 3, "")), "exactly one of"},
		{Protobuf, binary(protofield.AppendInt(nil, 2, 1)), "wire type"},
		{Protobuf, binary(protofield.Append(nil, 2, "\x0a\x05")), "malformed"},
	} {
		got, errs := requestsIn(tc.protocol, []byte(tc.frame))
		if len(got) != 1 || got[0].ID != 7 || errs[0] == nil || !strings.Contains(errs[0].Error(), tc.cause) {
			t.Errorf("%q yields %+v and %v, want the ID 7 and an error about %q", tc.frame, got, errs, tc.cause)
		}
	}
}

func TestMalformedRequestSparesTheRestOfItsFrame(t *testing.T) {
	frame := encode(Protobuf.AppendRequest, v1alpha1.Request{ID: 1}, v1alpha1.Request{ID: 2, CloseWatch: &v1alpha1.CloseWatch{}})
	if got, errs := requestsIn(Protobuf, frame); len(got) != 2 || errs[0] == nil || errs[1] != nil {
		t.Errorf("the frame yields %+v and %v, want an error and then a request", got, errs)
	}
}

func TestTextMessagesAreSpelledAsDocumented(t *testing.T) {
	for want, m := range map[string]v1alpha1.Message{
		`{}`: {},
		`{"response":{"requestID":1,"channel":7}}`: {Response: &v1alpha1.Response{RequestID: 1, Channel: 7}},
		`{"channel":7,"event":{"type":"ADDED","object":{"z": "<", "a": 1}}}`: {
			Channel: 7, Event: &metav1.WatchEvent{Type: "ADDED", Object: runtime.RawExtension{Raw: []byte(`{"z": "<", "a": 1}`)}},
		},
	} {
		if got := JSON.AppendMessage(nil, &m); !bytes.Equal(got, []byte(want)) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestProtocolsAreFoundByName(t *testing.T) {
	for name, want := range map[string]Protocol{JSON.Name(): JSON, Protobuf.Name(): Protobuf, "v1.bulk.k8s.io": nil} {
		if got := Named(name); got != want {
			t.Errorf("Named(%q) = %v, want %v", name, got, want)
		}
	}
}
