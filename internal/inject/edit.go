package inject

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// An editable is a YAML mapping in two forms: decoded into fields, which is easy to read, and as
// its node, where changes are made so that comments and order survive. A change to the node does
// not show in fields.
type editable[T any] struct {
	fields T
	node   *yaml.RNode
}

// UnmarshalYAML decodes the fields and keeps the node.
func (e *editable[T]) UnmarshalYAML(node *yaml.Node) error {
	e.node = yaml.NewRNode(node)
	return node.Decode(&e.fields)
}

// field returns the key and value of a field, which it adds if need be.
func (e *editable[T]) field(name string) (key, value *yaml.Node) {
	if found := e.node.Field(name); found != nil {
		return found.Key.YNode(), found.Value.YNode()
	}
	key, value = stringNode(name), &yaml.Node{}
	e.node.YNode().Content = append(e.node.YNode().Content, key, value)
	return key, value
}

// set gives a field a string, and keeps its comments.
func (e *editable[T]) set(name, to string) {
	if _, value := e.field(name); value.Value != to {
		plain := stringNode(to)
		if strings.Contains(to, "\n") {
			plain.Style = yaml.LiteralStyle
		}
		value.Kind, value.Tag, value.Style, value.Value = plain.Kind, plain.Tag, plain.Style, plain.Value
	}
}

// list returns the sequence in a field. If the field is absent, null or [], it becomes an empty
// sequence in block style, for the caller to add to.
func (e *editable[T]) list(name string) *yaml.Node { return e.collection(name, yaml.SequenceNode) }

// child does the same for a mapping.
func (e *editable[T]) child(name string) *editable[struct{}] {
	return &editable[struct{}]{node: yaml.NewRNode(e.collection(name, yaml.MappingNode))}
}

func (e *editable[T]) collection(name string, kind yaml.Kind) *yaml.Node {
	key, value := e.field(name)
	if len(value.Content) == 0 {
		if value.LineComment != "" {
			key.LineComment = value.LineComment
		}
		*value = yaml.Node{Kind: kind}
	}
	return value
}

// mapping returns a node with these names and values, which alternate.
func mapping(pairs ...string) *yaml.Node {
	node := &yaml.Node{Kind: yaml.MappingNode}
	for _, s := range pairs {
		node.Content = append(node.Content, stringNode(s))
	}
	return node
}

// remove takes a field out, if it is there.
func (e *editable[T]) remove(name string) {
	_ = e.node.PipeE(yaml.Clear(name)) // fails only on what is not a mapping
}
