package inject

import (
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// encode returns the document's YAML, with its comments. The encoder garbles a few values,
// such as a folded scalar with indented lines. So the result is parsed again and compared, and if
// it differs, those values are written in a simpler style.
func (d *document) encode() (string, error) {
	root := d.root.Document()
	options := &yaml.EncoderOptions{SeqIndent: d.indent}
	for _, fallback := range []yaml.Style{0, yaml.LiteralStyle, yaml.DoubleQuotedStyle} {
		if fallback != 0 {
			restyleScalars(root, fallback)
		}
		text, err := yaml.MarshalWithOptions(root, options)
		if err != nil {
			return "", d.errorAt(d.root.YNode().Line, "%v", err)
		}
		if again, err := parseYAML(string(text)); err == nil && len(again) == 1 && sameValues(d.root.YNode(), again[0].Content[0]) {
			return string(text), nil
		}
	}
	return "", d.errorAt(d.root.YNode().Line, "cannot write this object without changing it; try it without its comments")
}

// restyleScalars spells out each null, and gives the style to each string of several lines.
func restyleScalars(root *yaml.Node, style yaml.Style) {
	for node := range walk(root) {
		switch {
		case node.ShortTag() == yaml.NodeTagNull:
			node.Value = "null" // between braces, an empty one would become a string
		case node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0, node.Style != yaml.DoubleQuotedStyle && strings.Contains(node.Value, "\n"):
			node.Style = style
		}
	}
}

func sameValues(a, b *yaml.Node) bool {
	return a.ShortTag() == b.ShortTag() && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameValues)
}

// useBlockStyle turns braces and brackets into indented YAML, and drops quotes that are not needed.
func useBlockStyle(root *yaml.Node) {
	for node := range walk(root) {
		if node.Kind != yaml.ScalarNode || node.ShortTag() == yaml.NodeTagString && needsNoQuotes(node.Value) {
			node.Style = 0
		}
	}
}

var plainWord = regexp.MustCompile(`^[\w/-][\w./:@=-]*$`)

// needsNoQuotes reports whether the value is still a string without quotes. Kubernetes reads
// YAML 1.1, in which words such as "on" and "n" are booleans.
func needsNoQuotes(value string) bool {
	return plainWord.MatchString(value) && !yaml.IsValueNonString(value)
}

func stringNode(value string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Value: value}
	if !needsNoQuotes(value) {
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}
