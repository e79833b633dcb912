package wire

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/kube/protofield"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// The values of two fields that only a later Kubernetes knows.
const newInMetadata, newInBody = "new-in-metadata", "new-in-body"

// fromTheFuture returns a built-in object with both of the new fields.
func fromTheFuture(e Encoding, o object) []byte {
	raw := embedded(e, o)
	if e == JSON {
		raw = bytes.Replace(raw, []byte(`"metadata":{`), []byte(`"metadata":{"future":"`+newInMetadata+`",`), 1)
		return append(raw[:len(raw)-1], `,"future":{"metadata":["`+newInBody+`"]}}`...)
	}

	const future protowire.Number = 1000
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(raw[len(magic):]); err != nil {
		panic(err)
	}
	metadata, size := protowire.ConsumeBytes(envelope.Raw[1:])
	rest := envelope.Raw[1+size:]
	metadata = protowire.AppendFixed32(protowire.AppendTag(bytes.Clone(metadata), future+1, protowire.Fixed32Type), 1)
	body := append(protofield.Append(nil, bodyMetadata, protofield.Append(metadata, future, newInMetadata)), rest...)
	envelope.Raw = protofield.Append(body, future, newInBody)
	return append([]byte(magic), must(envelope.Marshal())...)
}

func TestUnknownFieldsSurviveEverySplice(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		k, f := drawFormat(t)
		if k.custom() {
			k = pods // every field of a custom resource is unknown, in the other tests too
		}
		e, o := f.Encoding, k.draw(t)
		held, err := e.Parse(fromTheFuture(e, o), k.schema)
		if err != nil {
			t.Fatal(err)
		}
		wantAttributes(t, held.Attributes, attributesOf(k, o))

		renumbered := e.WithRV(held.Raw, 12345)
		o.SetResourceVersion("12345")
		wantBytes(t, renumbered, fromTheFuture(e, o))

		relayed, err := e.ReadEvents(bytes.NewReader(e.AppendFrame(nil, f.Event(watch.Deleted, renumbered))))()
		if err != nil {
			t.Fatal(err)
		}
		for answer, got := range map[string][]byte{
			"event":  relayed.Object,
			"object": writtenObject(t, f, held),
			"list":   writtenList(t, f, k, metav1.ListMeta{}, held),
		} {
			if !bytes.Contains(got, []byte(newInMetadata)) || bytes.Contains(got, []byte(newInBody)) != (f.Metadata == "") {
				t.Fatalf("the %s has the wrong fields: %q", answer, got)
			}
		}
		if got := f.Bookmark(held.Raw, 1, false).Object; bytes.Contains(got, []byte(newInBody)) != (f.Metadata == "") {
			t.Fatalf("the bookmark has the wrong fields: %q", got)
		}
	})
}
