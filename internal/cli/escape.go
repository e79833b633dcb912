package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// isControl reports whether a terminal would act on r rather than show it: C0, DEL
// and C1, what reorders text, and Unicode's own line breaks. All fit in \uXXXX.
func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// escapeText writes controls as Go does, and replaces invalid UTF-8.
func escapeText(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if isControl(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// escapeDocument escapes the controls that an encoder left in JSON or YAML. But for
// line feeds they must all be in double quotes, where \uXXXX has the same meaning.
func escapeDocument(document []byte) []byte {
	escaped := bytes.NewBuffer(make([]byte, 0, len(document)))
	for _, r := range string(document) {
		if r != '\n' && isControl(r) {
			fmt.Fprintf(escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.Bytes()
}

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
	return strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && isControl(r) }) ||
		strings.HasPrefix(text, "\n") || text == "<<"
}

type doubleQuoted string

func (text doubleQuoted) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(text)}, nil
}
