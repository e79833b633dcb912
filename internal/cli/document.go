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

// DocumentFormats are those that PrintDocument writes.
var DocumentFormats = []string{"json", "yaml"}

// PrintDocument writes a struct, by its JSON tags.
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

// escapeDocument escapes the controls that an encoder left in JSON or YAML. But for
// line feeds they must all be in double quotes, where \uXXXX has the same meaning.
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

// needsQuotes lets text of several lines stay a readable block. Besides controls it
// covers what the encoder would get wrong: a leading blank line, and the merge key.
func needsQuotes(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && IsControl(r) }) ||
		strings.HasPrefix(text, "\n") || text == "<<"
}

type doubleQuoted string

func (text doubleQuoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(text)}, nil
}
