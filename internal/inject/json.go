package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// parseJSON turns JSON into YAML nodes that keep the order of fields, and their lines. The YAML
// parser would refuse some valid JSON: several objects in a row, and the escapes of characters
// beyond U+FFFF.
func (s section) parseJSON() (roots []*yaml.Node, err error) {
	// Check the syntax first, a whole value at a time. Only then is the offset of an error counted
	// from the start of the input, which it is not when reading tokens.
	for checker := json.NewDecoder(strings.NewReader(s.source)); err == nil; {
		err = checker.Decode(new(json.RawMessage))
	}
	if failure, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, s.errorAt(1+strings.Count(s.source[:failure.Offset-1], "\n"), "this is not JSON: %v", err)
	} else if !errors.Is(err, io.EOF) {
		return nil, s.errorAt(strings.Count(s.source, "\n"), "the JSON ends before it is complete")
	}

	r := jsonReader{Decoder: json.NewDecoder(strings.NewReader(s.source)), source: s.source, line: 1}
	r.UseNumber()
	for r.More() {
		root, err := r.node()
		if err != nil {
			return nil, s.errorAt(r.line, "%v", err)
		}
		roots = append(roots, root)
	}
	return roots, nil
}

// A jsonReader makes YAML nodes of JSON tokens, and counts lines as it goes.
type jsonReader struct {
	*json.Decoder
	source string
	offset int64
	line   int // of offset
}

func (r *jsonReader) node() (*yaml.Node, error) {
	token, err := r.Token()
	if err != nil {
		return nil, err
	}
	r.line += strings.Count(r.source[r.offset:r.InputOffset()], "\n")
	r.offset = r.InputOffset()

	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Value: fmt.Sprint(token)}
	switch token := token.(type) {
	case nil:
		node.Value = "null"
	case string:
		node.Tag, node.Style = yaml.NodeTagString, yaml.DoubleQuotedStyle
	case json.Delim:
		node.Kind, node.Style, node.Value = yaml.SequenceNode, yaml.FlowStyle, ""
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.More() {
			child, err := r.node()
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.Token()
	}
	return node, err
}
