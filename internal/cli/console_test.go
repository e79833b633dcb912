package cli

import (
	"strings"
	"testing"
)

func TestConsolePrintsOneEscapedLineAndEachWarningOnce(t *testing.T) {
	var out strings.Builder
	console := NewConsole("kubefan", &out)
	console.Printf("%s", "a\x1b[2J\r\nb\x7f\u009b\u202e\x9b")
	for range 2 {
		console.HandleWarningHeaderWithContext(t.Context(), 299, "-", "old\u202e")
	}
	if want := `kubefan: a\x1b[2J b\x7f\u009b\u202e` + "\ufffd\n" + `kubefan: warning: old\u202e` + "\n"; out.String() != want {
		t.Errorf("printed %q, want %q", &out, want)
	}
}
