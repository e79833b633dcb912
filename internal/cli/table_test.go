package cli

import (
	"strings"
	"testing"
)

// The tab writer gives a meaning of its own to \t, \v, \n, \f and the byte 0xff.
func TestACellCannotBreakTheColumnsOrReachTheTerminal(t *testing.T) {
	var out strings.Builder
	table := NewTable(&out)
	table.AddRow("NAME", "STATUS")
	table.AddRow("a\t\v\n\f\xff", "\x1b[2J\u202e")
	table.AddRow("b", "")
	if err := table.Flush(); err != nil {
		t.Fatal(err)
	}

	want := "NAME         STATUS\n" + `a\t\v\n\f` + "\ufffd   " + `\x1b[2J\u202e` + "\nb\n"
	if out.String() != want {
		t.Errorf("printed %q, want %q", &out, want)
	}
}
