package get

import (
	"slices"
	"strings"
	"testing"
)

func TestArgumentsNameKindsAndObjects(t *testing.T) {
	for args, want := range map[string][]target{
		"pods,deploy,secret/db": {{"pods", ""}, {"deploy", ""}, {"secret", "db"}},
		"pods secret/db":        {{"pods", ""}, {"secret", "db"}},
		"pod/a svc/b":           {{"pod", "a"}, {"svc", "b"}},
		"pods,svc a b":          {{"pods", "a"}, {"pods", "b"}, {"svc", "a"}, {"svc", "b"}},
		"role a,b":              {{"role", "a,b"}},
	} {
		if got, err := parseTargets(strings.Fields(args)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q names %v, %v; want %v", args, got, err, want)
		}
	}
}

func TestMistakesAreNamedBeforeTheClusterIsAsked(t *testing.T) {
	pods := []string{"pods"}
	for _, test := range []struct {
		options Options // without a Connection
		want    string
	}{
		{Options{}, "name what to read"},
		{Options{Args: []string{"pods,"}}, "a kind is missing"},
		{Options{Args: []string{"/db"}}, "a kind is missing"},
		{Options{Args: []string{"secret/"}}, `"" cannot be the name`},
		{Options{Args: []string{"pod/a/log"}}, `"a/log" cannot be the name`},
		{Options{Args: []string{"pods", ".."}}, `".." cannot be the name`},
		{Options{Args: pods, Namespaces: []string{"a/b"}}, "name of a namespace"},
		{Options{Args: pods, LabelSelector: "a in"}, "invalid --selector"},
		{Options{Args: pods, FieldSelector: "a"}, "invalid --field-selector"},
		{Options{Args: []string{"pod/a"}, LabelSelector: "a=b"}, "not named objects"},
		{Options{Args: pods, Output: "csv"}, "one of wide, name, json, yaml"},
	} {
		if err := Run(t.Context(), test.options); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v got %v, want %q", test.options, err, test.want)
		}
	}
}
