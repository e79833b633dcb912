package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/runtime"
)

// DocumentFormats are the values of --output that PrintDocument and EncoderFor take.
var DocumentFormats = []string{"json", "yaml"}

// PrintDocument prints a struct as JSON or YAML. Its JSON tags name the fields in both.
func PrintDocument[T any](out io.Writer, format string, value T) error {
	encode, err := EncoderFor(format)
	if err != nil {
		return err
	}
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&value)
	if err != nil {
		return err
	}
	document, err := encode(content)
	if err == nil {
		_, err = out.Write(document)
	}
	return err
}

// An Encoder writes decoded JSON as one document. The document holds no raw control character
// other than line feeds, and decodes to the same values.
type Encoder func(content map[string]any) ([]byte, error)

// EncoderFor returns the Encoder for one of DocumentFormats.
func EncoderFor(format string) (Encoder, error) {
	switch format {
	case "json":
		return encodeJSON, nil
	case "yaml":
		return encodeYAML, nil
	default:
		return nil, fmt.Errorf("--output must be one of %s, not %q", strings.Join(DocumentFormats, ", "), format)
	}
}

// escapeDocument rewrites as \uXXXX the control characters, other than line feeds, that an
// encoder left in JSON or YAML. All of them fit in four digits. They must be inside double
// quotes, since only there does the escape mean the same as the character.
func escapeDocument(document []byte) []byte {
	escaped := bytes.NewBuffer(make([]byte, 0, len(document)))
	for _, r := range string(document) {
		if r != '\n' && IsControl(r) {
			fmt.Fprintf(escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.Bytes()
}

// encodeJSON does not use cli-runtime's JSONPrinter, which would make a command such as
// "a && b > c" unreadable by escaping it for HTML.
func encodeJSON(content map[string]any) ([]byte, error) {
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetIndent("", "    ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(content); err != nil {
		return nil, err
	}
	return escapeDocument(document.Bytes()), nil
}

// encodeYAML does not use cli-runtime's YAMLPrinter, which fails on DEL and on C1 controls, and
// leaves bidirectional controls outside double quotes, where they cannot be escaped afterwards.
func encodeYAML(content map[string]any) ([]byte, error) {
	var document bytes.Buffer
	encoder := yaml.NewEncoder(&document)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(withQuotes(content)); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return escapeDocument(document.Bytes()), nil
}

// withQuotes copies decoded JSON, and marks the strings that must be in double quotes.
func withQuotes(value any) any {
	switch value := value.(type) {
	case map[string]any:
		marked := make(map[any]any, len(value))
		for key, item := range value {
			marked[withQuotes(key)] = withQuotes(item)
		}
		return marked
	case []any:
		marked := make([]any, len(value))
		for i, item := range value {
			marked[i] = withQuotes(item)
		}
		return marked
	case string:
		if needsQuotes(value) {
			return doubleQuoted(value)
		}
	}
	return value
}

// needsQuotes reports whether text has a control character to escape, or is one that the YAML
// encoder would get wrong: text that starts with a blank line, or the merge key. Line feeds
// alone need no quotes, so that text of several lines stays a readable block.
func needsQuotes(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && IsControl(r) }) ||
		strings.HasPrefix(text, "\n") || text == "<<"
}

// doubleQuoted is a string that the YAML encoder writes in double quotes.
type doubleQuoted string

func (text doubleQuoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(text)}, nil
}
