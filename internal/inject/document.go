package inject

import (
	"iter"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A document is one object of the output.
type document struct {
	identity
	section             // where it was read
	root    *yaml.RNode // nil for a document of only comments, and for a companion
	text    string      // what to print
}

// An identity tells one object from another.
type identity struct{ apiVersion, kind, namespace, name string }

// newDocuments returns the document of a node, or those of its items if it is a List.
// text is what the node was parsed from, or empty if that text holds other objects too.
func (s section) newDocuments(node *yaml.Node, text string) ([]*document, error) {
	root := yaml.NewRNode(node)
	if root.YNode().Kind != yaml.MappingNode {
		return nil, s.errorAt(root.YNode().Line, "expected a Kubernetes object")
	}
	// Two kinds are two objects with no --- between them. kubectl would apply only the last, while
	// this package would act on the first.
	if kinds := keysNamed(root.YNode(), "kind"); len(kinds) > 1 {
		return nil, s.errorAt(kinds[1].Line, "this is a second kind in one object; put a line of --- between objects")
	}
	dropOverriddenKeys(root.YNode())
	d := &document{section: s, root: root, text: text, identity: identity{
		apiVersion: root.GetApiVersion(), kind: root.GetKind(), namespace: stringAt(root, "metadata", "namespace"), name: stringAt(root, "metadata", "name"),
	}}
	if root.YNode().Style == yaml.FlowStyle {
		// kubectl would take the whole output for JSON if it began with a brace.
		d.text = ""
		useBlockStyle(node)
	}
	if itemKind, isList := strings.CutSuffix(d.kind, "List"); isList && (itemKind == "" || templatePath(d.apiVersion, itemKind) != nil) {
		return d.items(itemKind)
	}
	var err error
	if d.text == "" {
		d.text, err = d.encode()
	}
	return []*document{d}, err
}

func keysNamed(mapping *yaml.Node, name string) (keys []*yaml.Node) {
	for field := range slices.Chunk(mapping.Content, 2) {
		if field[0].Value == name {
			keys = append(keys, field[0])
		}
	}
	return keys
}

// dropOverriddenKeys leaves only the last of the keys that a mapping has twice, which is the one
// that kubectl takes.
func dropOverriddenKeys(node *yaml.Node) {
	for _, child := range node.Content {
		dropOverriddenKeys(child)
	}
	if node.Kind != yaml.MappingNode {
		return
	}
	last := map[string]*yaml.Node{}
	for field := range slices.Chunk(node.Content, 2) {
		last[field[0].Value] = field[0]
	}
	var kept []*yaml.Node
	for field := range slices.Chunk(node.Content, 2) {
		if key := field[0]; key == last[key.Value] || key.Tag == yaml.MergeTag {
			kept = append(kept, field...)
		}
	}
	node.Content = kept
}

// stringAt returns "" unless the path leads to a scalar other than null.
func stringAt(root *yaml.RNode, path ...string) string {
	found, err := root.Pipe(yaml.Lookup(path...))
	if err != nil || yaml.IsMissingOrNull(found) {
		return ""
	}
	return found.YNode().Value
}

// items returns the documents in a List. kind is that of the items of a typed list, such as Pod
// for a PodList. It is filled in, since kube-apiserver leaves it out of such items.
func (d *document) items(kind string) (documents []*document, err error) {
	if err := d.expandAliases(); err != nil {
		return nil, err
	}
	var list struct{ Items []editable[struct{}] }
	if err := d.decode(d.root.YNode(), &list); err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		if kind != "" && item.node.GetKind() == "" {
			item.node.YNode().Content = slices.Insert(item.node.YNode().Content, 0,
				stringNode("apiVersion"), stringNode(d.apiVersion), stringNode("kind"), stringNode(kind))
		}
		more, err := d.newDocuments(item.node.YNode(), "")
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	return documents, nil
}

// expandAliases replaces YAML aliases and merge keys with copies of what they refer to, so that
// a change to one container does not spread to another that shares its fields.
func (d *document) expandAliases() error {
	for node := range walk(d.root.YNode()) {
		if node.Kind != yaml.AliasNode && node.Tag != yaml.MergeTag {
			continue
		}
		// Decode first. That refuses an alias that contains itself or expands too far, and DeAnchor does not.
		if err := d.decode(d.root.YNode(), new(any)); err != nil {
			return err
		}
		if err := d.root.DeAnchor(); err != nil {
			return d.errorAt(node.Line, "%v", err)
		}
		d.root = yaml.NewRNode(yaml.CopyYNode(d.root.Document())) // DeAnchor leaves merged fields sharing their nodes
		break
	}
	return nil
}

// walk yields a node and all below it, and does not follow aliases.
func walk(root *yaml.Node) iter.Seq[*yaml.Node] {
	return func(yield func(*yaml.Node) bool) {
		for pending := []*yaml.Node{root}; len(pending) > 0 && yield(pending[0]); {
			pending = append(pending[1:], pending[0].Content...)
		}
	}
}
