package get

import (
	"slices"
	"testing"
)

func TestNamesWithControlCharactersAreNotOffered(t *testing.T) {
	got := matching("pods,role/a", "pods,role/", []string{"ab", "a\x1b[2J", "a\u202e", "a\nb", "b"})
	if want := []string{"pods,role/ab"}; !slices.Equal(got, want) {
		t.Errorf("offered %q, want %q", got, want)
	}
}
