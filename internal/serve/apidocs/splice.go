package apidocs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"
)

// A list is a place in a document that has named entries. Splicing copies our entries
// there as bytes and leaves all else as it is, so fields unknown to this build survive.
type list struct {
	// key is the member of a JSON document that is the list, and nameKey the gjson path
	// of the name in an entry. If the list is an object, its keys are the names.
	key, nameKey string
	// field leads from a protobuf document to the repeated field, and nameField from an entry to its name.
	field, nameField []protowire.Number
	// sorted is for a list that people read, in order of name. Otherwise ours come last.
	sorted bool
}

// The lists. Field 2 of Kubernetes' protobuf envelope is the object.
var (
	rootPaths        = list{key: "paths", nameKey: "@this", sorted: true}
	legacyGroups     = list{key: "groups", nameKey: "name", field: []protowire.Number{2, 1}, nameField: []protowire.Number{1}}
	aggregatedGroups = list{key: "items", nameKey: "metadata.name", field: []protowire.Number{2, 2}, nameField: []protowire.Number{1, 1}}
	v3Documents      = list{key: "paths"}
	v2Paths          = list{key: "paths", field: []protowire.Number{8, 2}, nameField: []protowire.Number{1}}
	v2Definitions    = list{key: "definitions", field: []protowire.Number{9, 1}, nameField: []protowire.Number{1}}
)

var errNoList = errors.New("the document is not of the expected form")

type entry struct {
	name    string
	encoded []byte // with its key or tag
}

// merge puts each of our entries in the place of theirs of the same name, or else
// adds it. Their definitions of Kubernetes' types are the better ones, and stay.
func (l list) merge(theirs, ours []entry) []entry {
	for _, own := range ours {
		switch i := slices.IndexFunc(theirs, func(e entry) bool { return e.name == own.name }); {
		case own.name == "": // another field of the message that has the list
		case i < 0:
			theirs = append(theirs, own)
		case !strings.HasPrefix(own.name, kubernetesDefinitions):
			theirs[i] = own
		}
	}
	if l.sorted {
		slices.SortStableFunc(theirs, func(a, b entry) int { return cmp.Compare(a.name, b.name) })
	}
	return theirs
}

func join(entries []entry, separator string) []byte {
	parts := make([][]byte, len(entries))
	for i, e := range entries {
		parts[i] = e.encoded
	}
	return bytes.Join(parts, []byte(separator))
}

// spliceJSON returns their document with the entries of ours.
func (l list) spliceJSON(theirs, ours []byte) ([]byte, error) {
	old := gjson.GetBytes(theirs, l.key)
	if !old.IsArray() && !old.IsObject() || !gjson.Valid(old.Raw) {
		return nil, errNoList
	}
	entries := join(l.merge(l.jsonEntries(old), l.jsonEntries(gjson.GetBytes(ours, l.key))), ",")
	spliced := slices.Concat(theirs[:old.Index+1], entries, theirs[old.Index+len(old.Raw)-1:])
	if pretty := bytes.HasPrefix(theirs, []byte("{\n")); !pretty {
		return spliced, nil
	}
	var indented bytes.Buffer
	err := json.Indent(&indented, spliced, "", "  ")
	return indented.Bytes(), err
}

func (l list) jsonEntries(container gjson.Result) (entries []entry) {
	for key, value := range container.ForEach {
		if container.IsObject() {
			entries = append(entries, entry{key.Str, []byte(key.Raw + ":" + value.Raw)})
		} else {
			entries = append(entries, entry{value.Get(l.nameKey).Str, []byte(value.Raw)})
		}
	}
	return entries
}

// spliceYAML is spliceJSON for their document in YAML.
func (l list) spliceYAML(theirs, ours []byte) (document []byte, err error) {
	if document, err = yaml.YAMLToJSON(theirs); err != nil {
		return nil, err
	}
	if document, err = l.spliceJSON(document, ours); err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(document)
}

// spliceCBOR is spliceJSON for their document in CBOR.
func (l list) spliceCBOR(theirs, ours []byte) (document []byte, err error) {
	const selfDescribed = "\xd9\xd9\xf7"
	var before, after any
	if err = direct.Unmarshal(theirs, &before); err != nil {
		return nil, err
	}
	if document, err = json.Marshal(before); err != nil {
		return nil, err
	}
	if document, err = l.spliceJSON(document, ours); err != nil {
		return nil, err
	}
	if err = utiljson.Unmarshal(document, &after); err != nil {
		return nil, err
	}
	document, err = direct.Marshal(after)
	return append([]byte(selfDescribed), document...), err
}

// spliceProtobuf returns their document, with or without Kubernetes' envelope, with the entries of ours.
func (l list) spliceProtobuf(theirs, ours []byte) ([]byte, error) {
	magic := []byte("k8s\x00")
	if !bytes.HasPrefix(theirs, magic) {
		magic = nil
	}
	spliced, err := l.spliceMessage(theirs[len(magic):], bytes.TrimPrefix(ours, magic), l.field)
	return slices.Concat(magic, spliced), err
}

func (l list) spliceMessage(theirs, ours []byte, path []protowire.Number) ([]byte, error) {
	if len(path) == 1 {
		theirEntries, theirErr := l.protobufEntries(theirs, path[0])
		ourEntries, ourErr := l.protobufEntries(ours, path[0])
		return join(l.merge(theirEntries, ourEntries), ""), cmp.Or(theirErr, ourErr)
	}
	start, end := findField(theirs, path[0])
	if start == end {
		return nil, errNoList
	}
	inner, err := l.spliceMessage(valueAt(theirs, path[:1]), valueAt(ours, path[:1]), path[1:])
	field := protowire.AppendBytes(protowire.AppendTag(nil, path[0], protowire.BytesType), inner)
	return slices.Concat(theirs[:start], field, theirs[end:]), err
}

// protobufEntries returns every field of a message. Only those of the list have a name.
func (l list) protobufEntries(message []byte, repeated protowire.Number) (entries []entry, err error) {
	namePath := append([]protowire.Number{repeated}, l.nameField...)
	for len(message) > 0 {
		_, _, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, protowire.ParseError(size)
		}
		entries = append(entries, entry{string(valueAt(message[:size], namePath)), message[:size]})
		message = message[size:]
	}
	return entries, nil
}

// findField returns the bounds of the first length-delimited field of that number. They are equal if there is none.
func findField(message []byte, want protowire.Number) (start, end int) {
	for ; ; start = end {
		number, kind, size := protowire.ConsumeField(message[start:])
		if size < 0 {
			return start, start
		}
		if end = start + size; number == want && kind == protowire.BytesType {
			return start, end
		}
	}
}

// valueAt returns what lies at a path of length-delimited fields, or nil.
func valueAt(message []byte, path []protowire.Number) []byte {
	for _, number := range path {
		start, end := findField(message, number)
		_, _, tagSize := protowire.ConsumeTag(message[start:end])
		if tagSize < 0 {
			return nil
		}
		message, _ = protowire.ConsumeBytes(message[start+tagSize : end])
	}
	return message
}
