package frames

import (
	"bytes"
	"errors"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/testkit/property"
)

// A schema holds the fields of each message in bulk.proto, in their order there.
type schema map[string][]schemaField

type schemaField struct {
	typ, name string
	number    protowire.Number
}

func readSchema(t *testing.T) schema {
	t.Helper()
	source, err := os.ReadFile("../../../api/bulk/v1alpha1/bulk.proto")
	if err != nil {
		t.Fatal(err)
	}
	field := regexp.MustCompile(`(?m)^\s*(?:optional|repeated) (\S+) (\w+) = (\d+);`)
	s := schema{}
	for _, message := range regexp.MustCompile(`(?ms)^message (\w+) \{(.*?)^\}`).FindAllStringSubmatch(string(source), -1) {
		for _, f := range field.FindAllStringSubmatch(message[2], -1) {
			number, _ := strconv.Atoi(f[3]) // digits
			s[message[1]] = append(s[message[1]], schemaField{f[1], f[2], protowire.Number(number)})
		}
	}
	return s
}

// A referenceEncoder encodes Go values by nothing but the schema, whose fields it
// matches to theirs by name. Protobuf leaves it free in what the options choose.
type referenceEncoder struct {
	schema
	t *rapid.T

	reversed, withUnknown bool
}

func (e referenceEncoder) message(name string, value reflect.Value) (encoded []byte) {
	fields := slices.Clone(e.schema[name])
	if len(fields) != value.NumField() {
		e.t.Fatalf("%s has %d fields in bulk.proto and %d in Go", name, len(fields), value.NumField())
	}
	if e.reversed {
		slices.Reverse(fields)
	}
	if e.withUnknown {
		encoded = protowire.AppendFixed32(protowire.AppendTag(nil, protowire.Number(len(fields)+1), protowire.Fixed32Type), 1)
		encoded = protowire.AppendString(protowire.AppendTag(encoded, 1000, protowire.BytesType), "new")
	}
	for _, f := range fields {
		encoded = e.appendField(encoded, f, value.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, f.name) }))
	}
	return encoded
}

func (e referenceEncoder) appendField(dst []byte, f schemaField, value reflect.Value) []byte {
	appendContent := func(content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(dst, f.number, protowire.BytesType), content)
	}
	switch {
	case !value.IsValid():
		e.t.Fatalf("Go has no field %s", f.name)
	case value.Kind() == reflect.Pointer && value.IsNil():
	case value.Kind() == reflect.Slice:
		for _, element := range value.Seq2() {
			dst = e.appendField(dst, f, element)
		}
	case f.typ == "int64":
		return protowire.AppendVarint(protowire.AppendTag(dst, f.number, protowire.VarintType), uint64(value.Int()))
	case f.typ == "string":
		return appendContent([]byte(value.String()))
	case e.schema[f.typ] != nil:
		return appendContent(e.message(f.typ, reflect.Indirect(value)))
	case strings.HasSuffix(f.typ, ".meta.v1."+reflect.Indirect(value).Type().Name()):
		return appendContent(must(reflect.Indirect(value).Addr().Interface().(interface{ Marshal() ([]byte, error) }).Marshal()))
	default:
		e.t.Fatalf("%s is a %s in bulk.proto and a %s in Go", f.name, f.typ, value.Type())
	}
	return dst
}

func (e referenceEncoder) requests(requests []v1alpha1.Request) []byte {
	return e.message("Requests", reflect.ValueOf(struct{ Requests []v1alpha1.Request }{requests}))
}

func (e referenceEncoder) messages(messages []v1alpha1.Message) []byte {
	return e.message("Messages", reflect.ValueOf(struct{ Messages []v1alpha1.Message }{messages}))
}

func TestBinaryFramesAreWrittenAsBulkProtoSays(t *testing.T) {
	s := readSchema(t)
	property.Check(t, func(t *rapid.T) {
		reference := referenceEncoder{schema: s, t: t}
		requests := frameOf(t, Protobuf, anyRequest)
		if got, want := encode(Protobuf.AppendRequest, requests...), reference.requests(requests); !bytes.Equal(got, want) {
			t.Fatalf("requests are written as %x, want %x", got, want)
		}

		// The reference also writes the channel, as 0, of a message that has none.
		for _, m := range frameOf(t, Protobuf, anyMessage) {
			got, _ := protowire.ConsumeBytes(Protobuf.AppendMessage(nil, &m)[1:])
			if m.Event == nil {
				got = append(got, 2<<3, 0)
			}
			if want := reference.message("Message", reflect.ValueOf(m)); !bytes.Equal(got, want) {
				t.Fatalf("a message is written as %x, want %x", got, want)
			}
		}
	})
}

func TestAnyEncodingThatBulkProtoAllowsIsRead(t *testing.T) {
	s := readSchema(t)
	property.Check(t, func(t *rapid.T) {
		reference := referenceEncoder{schema: s, t: t, reversed: rapid.Bool().Draw(t, "reversed"), withUnknown: rapid.Bool().Draw(t, "withUnknown")}
		requests, messages := frameOf(t, Protobuf, anyRequest), frameOf(t, Protobuf, anyMessage)

		gotRequests, errs := requestsIn(Protobuf, reference.requests(requests))
		gotMessages, err := Protobuf.Messages(reference.messages(messages))
		if diff := differences(requests, gotRequests) + differences(messages, gotMessages); diff != "" || errors.Join(append(errs, err)...) != nil {
			t.Fatalf("errors: %v, %v (-want +got):\n%s", errs, err, diff)
		}
	})
}
