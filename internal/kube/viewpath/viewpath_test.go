package viewpath

import (
	"net/url"
	"strings"
	"testing"
)

func TestNameSurvivesItsURL(t *testing.T) {
	for typed, want := range map[string]string{
		"mine":                               "",
		"node/n1":                            "n1",
		"namespaces/team=a":                  "team=a",
		"namespaces/example.com:team=a":      "example.com/team=a",
		"namespaces/example.com/team=a":      "example.com/team=a",
		"namespaces/!frozen, team in (a, b)": "!frozen,team in (a,b)",
	} {
		u, err := url.Parse(URL("https://gateway/prefix/views/node/other/", typed))
		if err != nil {
			t.Fatal(err)
		}
		prefix, split := Split(u.Path)
		name, rest, ok := Cut(strings.TrimPrefix(u.Path, prefix) + "/api/v1")
		parsed, err := Parse(name)
		got := parsed.Node
		if parsed.Namespaces != nil {
			got = parsed.Namespaces.String()
		}
		if err != nil || !ok || got != want || prefix != "/prefix" || split != name || rest != "/api/v1" {
			t.Errorf("%s became %s, and then %q, %q and %q (%v), want %q", typed, u, prefix, got, rest, err, want)
		}
	}
}

func TestWrongNameIsRefusedWithItsCause(t *testing.T) {
	for name, want := range map[string]string{
		"":                   "is not a view",
		"Mine":               "is not a view",
		"node/":              "not the name of a node",
		"namespaces/":        "lacks a label selector",
		"namespaces/ ":       "lacks a label selector",
		"namespaces/a in (b": "not a label selector",
		"namespaces/" + strings.Repeat("a,", maxLength): "may have 2048 bytes",
	} {
		if _, err := Parse(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q got %v, want %q", name, err, want)
		}
	}
}
