// Package viewpath spells the names of views and their paths, for the gateway and its clients alike.
//
// A view's name is "mine", "namespaces/" and a label selector, or "node/" and a node's name.
package viewpath

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Prefix is followed by a view's name in the path of its root.
const Prefix = "/views/"

// Mine is the view of all that its caller may read. The others are the beginnings of names.
const (
	Mine       = "mine"
	Namespaces = "namespaces/"
	Node       = "node/"
)

// maxLength bounds the parsing that a caller can cause before it has been authenticated.
const maxLength = 2048

// A Name is the parsed name of a view. The zero value is Mine.
type Name struct {
	Node       string
	Namespaces labels.Selector
}

// Parse reads the name of a view. In a selector, ":" stands for "/".
func Parse(name string) (Name, error) {
	if len(name) > maxLength {
		return Name{}, fmt.Errorf("the name of a view may have %d bytes, and this one has %d", maxLength, len(name))
	}
	if node, ok := strings.CutPrefix(name, Node); ok {
		if problems := validation.IsDNS1123Subdomain(node); len(problems) > 0 {
			return Name{}, fmt.Errorf("%.100q is not the name of a node: %s", node, problems[0])
		}
		return Name{Node: strings.Clone(node)}, nil
	}
	if text, ok := strings.CutPrefix(name, Namespaces); ok {
		selector, err := labels.Parse(strings.ReplaceAll(text, ":", "/"))
		if err != nil {
			return Name{}, fmt.Errorf("%.100q is not a label selector: %w", text, err)
		} else if selector.Empty() {
			return Name{}, fmt.Errorf("the view %q lacks a label selector; the view %q has every namespace that the caller may read", name, Mine)
		}
		return Name{Namespaces: selector}, nil
	}
	if name != Mine {
		return Name{}, fmt.Errorf("%.100q is not a view; those are %s, %sSELECTOR and %sNAME", name, Mine, Namespaces, Node)
	}
	return Name{}, nil
}

// Root returns the path of a view, not escaped.
func Root(name string) string {
	if selector, ok := strings.CutPrefix(name, Namespaces); ok {
		name = Namespaces + strings.ReplaceAll(selector, "/", ":")
	}
	return Prefix + name
}

// Cut divides a path into the name of a view and the rest, which begins with a slash. It reports
// false if the path is not in a view.
func Cut(path string) (name, rest string, ok bool) {
	if path, ok = strings.CutPrefix(path, Prefix); !ok {
		return "", "", false
	}
	name, rest, _ = strings.Cut(path, "/")
	if kind := name + "/"; kind == Namespaces || kind == Node {
		name, rest, _ = strings.Cut(rest, "/")
		name = kind + name
	}
	return name, "/" + rest, true
}

var rootPattern = regexp.MustCompile(`^(.*)` + Prefix + `(` + Mine + `|` + Namespaces + `[^/]+|` + Node + `[^/]+)/?$`)

// Split divides the path or URL of an API into the gateway's own and the name of a view, which
// is empty if the API is not one.
func Split(root string) (gateway, name string) {
	if parts := rootPattern.FindStringSubmatch(root); parts != nil {
		return parts[1], parts[2]
	}
	return root, ""
}

// URL returns that of a view, given the URL of the gateway or of another of its views.
func URL(server, name string) string {
	gateway, _ := Split(server)
	return strings.TrimSuffix(gateway, "/") + (&url.URL{Path: Root(name)}).EscapedPath()
}
