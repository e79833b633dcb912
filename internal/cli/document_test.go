package cli

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"pgregory.net/rapid"

	"github.com/kubefan/kubefan/internal/testkit/property"
)

// isUnsafe lists the characters that must never be printed raw, without relying on IsControl.
func isUnsafe(r rune) bool {
	return r < 0x20 && r != '\n' || r >= 0x7f && r <= 0x9f || r == 0x61c || r == 0x200e || r == 0x200f ||
		r >= 0x2028 && r <= 0x202e || r >= 0x2066 && r <= 0x2069
}

// awkwardText mixes controls with what JSON and YAML give a meaning to.
var awkwardText = rapid.Custom(func(t *rapid.T) string {
	pieces := rapid.SampledFrom([]string{
		"\x00", "\a", "\b", "\t", "\r", "\x1b[2J", "\x7f", "\u0085", "\u009b", "\u061c", "\u200f", "\u2028", "\u202e", "\u2066", "\ufeff",
		"\n", "\n", " ", " ", "a", `\`, `\u001b`, `"`, "'", "#", ": ", "- ", "---", "<<", "=", "~", "yes", "null", "1", "1:30", "0o7", "2026-01-01", "é😀",
	})
	return strings.Join(rapid.SliceOfN(rapid.OneOf(pieces, pieces, pieces, rapid.StringN(0, 3, -1)), 0, 4).Draw(t, "pieces"), "")
})

func TestDocumentsHoldNoControlsAndDecodeToTheSameValues(t *testing.T) {
	for name, format := range map[string]struct {
		encode func(map[string]any) ([]byte, error)
		decode func([]byte, any) error
	}{
		"json": {encodeJSON, json.Unmarshal},
		"yaml": {encodeYAML, yaml.Unmarshal},
	} {
		t.Run(name, func(t *testing.T) {
			property.Check(t, func(t *rapid.T) {
				want := map[string]any{"other": []any{rapid.Int64().Draw(t, "number"), 0.5, true, nil, map[string]any{}, []any{}}}
				for key, value := range rapid.MapOfN(awkwardText, awkwardText, 1, 8).Draw(t, "texts") {
					want[key] = []any{value, map[string]any{key: value}}
				}
				document, err := format.encode(want)
				if err != nil || strings.ContainsFunc(string(document), isUnsafe) {
					t.Fatalf("encoded %q, %v", document, err)
				}
				var got map[string]any
				if err := format.decode(document, &got); err != nil {
					t.Fatalf("decoding %q: %v", document, err)
				}
				if diff := cmp.Diff(want, got); diff != "" {
					t.Fatalf("%q decodes differently (-want +got):\n%s", document, diff)
				}
			})
		})
	}
}

func TestYAMLKeepsPlainLinesReadable(t *testing.T) {
	got, err := encodeYAML(map[string]any{"b": []any{"é"}, "a": "one\ntwo\n"})
	if want := "a: |\n  one\n  two\nb:\n- é\n"; string(got) != want || err != nil {
		t.Errorf("encoded %q, %v; want %q", got, err, want)
	}
}
