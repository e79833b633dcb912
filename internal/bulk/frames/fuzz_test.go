package frames

import (
	"bytes"
	"slices"
	"testing"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

func FuzzRequestsJSON(f *testing.F)     { fuzzRequests(f, JSON) }
func FuzzRequestsProtobuf(f *testing.F) { fuzzRequests(f, Protobuf) }

func FuzzMessagesJSON(f *testing.F)     { fuzzMessages(f, JSON) }
func FuzzMessagesProtobuf(f *testing.F) { fuzzMessages(f, Protobuf) }

// addSeeds adds short frames, on which the fuzzer's changes are likelier to matter.
func addSeeds(f *testing.F, example func(seed int) []byte) {
	for seed := range 30 {
		if frame := example(seed); len(frame) < 1000 {
			f.Add(frame)
		}
	}
	for _, frame := range []string{"", "null", `{"id":1e99}`, `{"event":{"object":null}}`, "\x0a\xff\xff\xff\xff\x0f", "\x0b\x0b\x0c\x0c"} {
		f.Add([]byte(frame))
	}
}

// fuzzRequests checks that what the parser accepts is well formed and means the
// same when sent again, and that a caller can stop at any request.
func fuzzRequests(f *testing.F, p Protocol) {
	addSeeds(f, func(seed int) []byte { return encode(p.AppendRequest, anyRequest.Example(seed)) })
	f.Fuzz(func(t *testing.T, frame []byte) {
		original, stopped := bytes.Clone(frame), false
		p.Requests(frame)(func(v1alpha1.Request, error) bool {
			if stopped {
				t.Fatal("the parser went on after it was told to stop")
			}
			stopped = true
			return false
		})
		requests, errs := requestsIn(p, frame)
		if !bytes.Equal(frame, original) {
			t.Fatal("the parser changed its input")
		}
		if !p.Binary() && len(requests) != 1 {
			t.Fatalf("a text frame would get %d responses", len(requests))
		}

		for i, r := range requests {
			if errs[i] != nil {
				continue
			}
			if (r.Watch == nil) == (r.CloseWatch == nil) {
				t.Fatalf("%+v was accepted", r)
			}
			again, errs := requestsIn(p, p.AppendRequest(nil, &r))
			if diff := differences([]v1alpha1.Request{r}, again); diff != "" || errs[0] != nil {
				t.Fatalf("sent again: %v (-first +second):\n%s", errs, diff)
			}
		}
	})
}

// fuzzMessages checks that what the parser accepts means the same when sent again,
// if it is a message that a server may send.
func fuzzMessages(f *testing.F, p Protocol) {
	addSeeds(f, func(seed int) []byte { return encode(p.AppendMessage, anyMessage.Example(seed)) })
	f.Fuzz(func(t *testing.T, frame []byte) {
		messages, err := p.Messages(frame)
		if err != nil {
			return
		}
		for _, m := range messages {
			isEvent := m.Event != nil && m.Response == nil && slices.Contains(eventTypes, m.Event.Type) && len(m.Event.Object.Raw) > 0
			if !isEvent && (m.Event != nil || m.Channel != 0) {
				continue
			}
			again, err := p.Messages(p.AppendMessage(nil, &m))
			if diff := differences([]v1alpha1.Message{m}, again); diff != "" || err != nil {
				t.Fatalf("sent again: %v (-first +second):\n%s", err, diff)
			}
		}
	})
}
