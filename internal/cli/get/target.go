package get

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

// A target is a kind as the user wrote it, with the name of one object or none.
type target struct{ kind, name string }

// parseTargets reads lists such as "pods,deploy,secret/db", or kubectl's other form:
// a list of kinds, and then names.
func parseTargets(args []string) ([]target, error) {
	if len(args) == 0 {
		return nil, errors.New("name what to read, as in pods,deploy,secret/db")
	}
	lists, names := args, []string(nil)
	if !slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "/") }) {
		lists, names = args[:1], args[1:]
	}

	var targets []target
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			kind, name, named := strings.Cut(item, "/")
			if kind == "" {
				return nil, fmt.Errorf("a kind is missing in %q; write it as in pods,deploy,secret/db", list)
			}
			itemNames := names
			if named {
				itemNames = []string{name}
			}
			if len(itemNames) == 0 {
				targets = append(targets, target{kind: kind})
			}
			for _, name := range itemNames {
				if name == "" || len(content.IsPathSegmentName(name)) > 0 {
					return nil, fmt.Errorf("%q cannot be the name of an object; write it as in secret/db", name)
				}
				targets = append(targets, target{kind: kind, name: name})
			}
		}
	}
	return targets, nil
}
