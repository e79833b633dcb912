package inject

import (
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

var (
	yamlProblem = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	wrongType   = regexp.MustCompile(`(?s)^cannot unmarshal .* into (\S+)`)
	earlierLine = regexp.MustCompile(` at line \d+$`)
)

// position returns FILE:LINE for a line that is counted from the section's start.
func (s section) position(line int) string {
	return fmt.Sprintf("%s:%d", s.file, s.firstLine+line-1)
}

func (s section) errorAt(line int, format string, args ...any) error {
	if s.file == "" { // a pod in admission, whose lines nobody has seen
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s: %s", s.position(line), fmt.Sprintf(format, args...))
}

// syntaxError adds the file and line to an error of the parser, and a hint if the cause is a common
// one. The line that the parser gives is often that of the enclosing block. So this searches for
// the fewest lines from the section's start that fail with the same error, and names the last.
func (s section) syntaxError(err error) error {
	lines := strings.SplitAfter(s.source, "\n")
	line := 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, partial := parseYAML(strings.Join(lines[:i+1], ""))
		return partial != nil && partial.Error() == err.Error()
	})
	problem := yamlProblem.FindStringSubmatch(err.Error())[2]
	switch text := strings.TrimLeft(lines[line-1], " "); {
	case strings.HasPrefix(text, "\t"):
		problem = "YAML must be indented with spaces, not tabs"
	case strings.HasPrefix(text, "```"):
		problem = "this is Markdown's fence; remove it"
	case strings.Contains(text, "{{"):
		problem += "; if this is a template, render it first"
	case strings.Contains(strings.Join(lines[max(line-2, 0):line], ""), "\u00A0"):
		problem += "; this line or the one before has a no-break space, as text from a web page may"
	}
	return s.errorAt(line, "%s", problem)
}

// decode is node.Decode, with an error that gives the file and line and no Go types.
func (s section) decode(node *yaml.Node, into any) error {
	err := node.Decode(into)
	if err == nil {
		return nil
	}
	message := err.Error()
	if failure, ok := errors.AsType[*yaml.TypeError](err); ok {
		message = failure.Errors[0]
	}
	match := yamlProblem.FindStringSubmatch(message)
	line, problem := node.Line, earlierLine.ReplaceAllString(match[2], "")
	if number, err := strconv.Atoi(match[1]); err == nil {
		line = number
	}
	if match := wrongType.FindStringSubmatch(problem); match != nil {
		problem = "expected " + describeType(match[1])
	}
	return s.errorAt(line, "%s", problem)
}

func describeType(goType string) string {
	switch {
	case strings.HasPrefix(goType, "[]"):
		return "a list"
	case goType == "string":
		return "a string"
	case strings.HasPrefix(goType, "int"):
		return "a whole number"
	case goType == "bool":
		return "true or false"
	}
	return "a mapping"
}
