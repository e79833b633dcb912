package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
)

// A document is an object, a list or a Status, in JSON or enveloped protobuf.
// It is read and edited in place, so that what is compared is what was sent.
type document []byte

const protobufMagic = "k8s\x00"

// A location is where a string lies in each encoding.
type location struct {
	json     string
	protobuf []protowire.Number
}

var (
	atKind       = location{"kind", []protowire.Number{1, 2}}
	atAPIVersion = location{"apiVersion", []protowire.Number{1, 1}}
	atName       = location{"metadata.name", []protowire.Number{2, 1, 1}}
	atVersion    = location{"metadata.resourceVersion", []protowire.Number{2, 1, 6}}
	atMessage    = location{"message", []protowire.Number{2, 3}}
)

// listFields returns the protobuf fields of a list, which v1beta1 numbers the other way round.
func (d document) listFields() (metadata, items protowire.Number) {
	if d.get(atAPIVersion) == "meta.k8s.io/v1beta1" {
		return 2, 1
	}
	return 1, 2
}

func (d document) atListVersion() location {
	metadata, _ := d.listFields()
	return location{"metadata.resourceVersion", []protowire.Number{2, metadata, 2}}
}

func (d document) atContinue() location {
	metadata, _ := d.listFields()
	return location{"metadata.continue", []protowire.Number{2, metadata, 3}}
}

func (d document) listVersion() string   { return d.get(d.atListVersion()) }
func (d document) continueToken() string { return d.get(d.atContinue()) }
func (d document) isList() bool          { return strings.HasSuffix(d.get(atKind), "List") }
func (d document) isProtobuf() bool      { return bytes.HasPrefix(d, []byte(protobufMagic)) }

// get returns the string at a location, or "".
func (d document) get(at location) string {
	if d.isProtobuf() {
		return string(fieldAt(d[len(protobufMagic):], at.protobuf...))
	}
	return d.query(at.json)
}

// query evaluates a gjson path in a JSON document.
func (d document) query(path string) string { return gjson.GetBytes(d, path).String() }

// with returns a copy in which the string at a location, if there is one, is replaced.
func (d document) with(at location, value string) document {
	if d.isProtobuf() {
		return append(document(protobufMagic), replaceField(d[len(protobufMagic):], at.protobuf, value)...)
	}
	old := gjson.GetBytes(d, at.json)
	if !old.Exists() || old.String() == value {
		return d
	}
	return slices.Concat(d[:old.Index], document(strconv.Quote(value)), d[old.Index+len(old.Raw):])
}

// keys returns the items of a list as "namespace/name" or "name".
func (d document) keys() []string {
	var keys []string
	if d.isProtobuf() {
		for _, item := range d.items() {
			keys = append(keys, path.Join(string(fieldAt(item, 1, 3)), string(fieldAt(item, 1, 1))))
		}
		return keys
	}
	for _, meta := range gjson.GetBytes(d, "items.#.metadata").Array() {
		keys = append(keys, path.Join(meta.Get("namespace").String(), meta.Get("name").String()))
	}
	return keys
}

// items returns those of a list, as they are encoded.
func (d document) items() (items [][]byte) {
	if d.isProtobuf() {
		_, field := d.listFields()
		return fieldValues(fieldAt(d[len(protobufMagic):], 2), field)
	}
	for _, item := range gjson.GetBytes(d, "items").Array() {
		items = append(items, []byte(item.Raw))
	}
	return items
}

func (d document) names() []string {
	names := d.keys()
	for i, key := range names {
		names[i] = path.Base(key)
	}
	return names
}

func (d document) expectNames(t testing.TB, want ...string) {
	t.Helper()
	if got := d.names(); !d.isList() || !slices.Equal(got, want) {
		t.Errorf("a %s holds %q, want a list of %q", d.get(atKind), got, want)
	}
}

// sorted returns JSON with its keys in order, and anything else unchanged.
func (d document) sorted() document {
	var value any
	if json.Unmarshal(d, &value) != nil {
		return d
	}
	out, err := json.Marshal(value)
	if err != nil {
		return d
	}
	return out
}

func (d document) String() string {
	if d.isProtobuf() {
		return fmt.Sprintf("%q", []byte(d))
	}
	return string(d)
}

// fieldValues returns every value of one length-delimited field.
func fieldValues(message []byte, number protowire.Number) [][]byte {
	var values [][]byte
	for {
		n, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return values
		}
		if n == number {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(n):])
			values = append(values, value)
		}
		message = message[size:]
	}
}

func fieldAt(message []byte, path ...protowire.Number) []byte {
	for _, number := range path {
		values := fieldValues(message, number)
		if len(values) == 0 {
			return nil
		}
		message = values[0]
	}
	return message
}

func replaceField(message []byte, path []protowire.Number, value string) []byte {
	if len(path) == 0 {
		return []byte(value)
	}
	var out []byte
	for {
		n, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return append(out, message...)
		}
		if n == path[0] {
			out = protowire.AppendTag(out, n, kind)
			out = protowire.AppendBytes(out, replaceField(fieldAt(message[:size], n), path[1:], value))
		} else {
			out = append(out, message[:size]...)
		}
		message = message[size:]
	}
}
