package get

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
)

func TestObjectsArePrintedAsTheyAre(t *testing.T) {
	const longText = "a line of more than eighty characters && with no line break in it, which must not be folded"
	const cart = `apiVersion: a.io/v1, kind: Cart, metadata: {name: c, managedFields: [{manager: m}]}, items: ["` + longText + `"]`
	for format, want := range map[string]string{
		"name": "cart.a.io/c\n", // it has a field named items, but is not a list
		"json": `"` + longText + `"`,
		"yaml": "- " + longText + "\n",
	} {
		var out strings.Builder
		p, err := newPrinter(Options{Output: format, Out: &out}, false, false)
		if err == nil {
			err = p.printEach([]event{{object: objectFrom(t, cart)}})
		}
		if got := out.String(); err != nil || !strings.Contains(got, want) || strings.Contains(got, "managedFields") {
			t.Errorf("-o %s printed %q, %v; want %q and no managedFields", format, got, err, want)
		}
	}
}

func TestNamesAreEscaped(t *testing.T) {
	role := objectFrom(t, `apiVersion: v1, kind: Role, metadata: {name: "a\e[2J\u202e\n"}`)
	var out strings.Builder
	p, err := newPrinter(Options{Output: "name", OutputWatchEvents: true, Out: &out}, true, false)
	if err == nil {
		err = p.printEach([]event{{watch.Deleted, role}})
	}
	if want := `DELETED role/a\x1b[2J\u202e\n` + "\n"; out.String() != want || err != nil {
		t.Errorf("printed %q, %v; want %q", &out, err, want)
	}
}
