package inject

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

var (
	// A byte-order mark can be in the middle too, where files were joined.
	documentMarker = regexp.MustCompile(`^\x{FEFF}?(?:---|\.\.\.)(?:\s+|$)`)
	startsAsJSON   = regexp.MustCompile(`^\s*\{\s*"`)
	newlines       = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// A section is the text between two document markers (--- or ...).
// Each of its lines ends in one newline.
type section struct {
	file      string
	firstLine int
	source    string
	indent    yaml.SequenceIndentStyle // how the source indents its lists, so that the output can match
}

// split cuts a file at its document markers. Each section keeps its own text, so that it can be
// printed unchanged, and its first line in the file, for errors. kyaml's kio.ByteReader gives
// neither: it returns only parsed nodes, with lines counted from the start of each document.
func split(file, text string) (sections []section, err error) {
	var source strings.Builder
	number, firstLine := 0, 1
	finish := func() {
		if text := source.String(); strings.TrimSpace(text) != "" {
			sections = append(sections, section{file, firstLine, text, yaml.SequenceIndentStyle(yaml.DeriveSeqIndentStyle(text))})
		}
		source.Reset()
	}
	for line := range strings.Lines(newlines.Replace(text)) {
		number++
		if !utf8.ValidString(line) {
			return nil, fmt.Errorf("%s:%d: this is not UTF-8; save the file as that", file, number)
		}
		line = strings.TrimSuffix(line, "\n")
		if marker := documentMarker.FindString(line); marker != "" {
			finish()
			if line, firstLine = line[len(marker):], number; line == "" {
				firstLine++
				continue
			}
		}
		if source.Len() == 0 {
			line = strings.TrimPrefix(line, "\uFEFF")
		}
		source.WriteString(line + "\n")
	}
	finish()
	return sections, nil
}

// documents parses the section. It usually holds one object, but a List or a stream of JSON
// holds several.
func (s section) documents() (documents []*document, err error) {
	var roots []*yaml.Node
	if startsAsJSON.MatchString(s.source) {
		if roots, err = s.parseJSON(); err != nil {
			return nil, err
		}
	} else if roots, err = parseYAML(s.source); err != nil {
		return nil, s.syntaxError(err)
	}
	if len(roots) == 0 {
		return []*document{{section: s, text: s.source}}, nil // only comments
	}
	var text string
	if len(roots) == 1 {
		text = s.source
	}
	for _, root := range roots {
		more, err := s.newDocuments(root, text)
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	return documents, nil
}

// parseYAML returns the documents in source that are not null. It decodes until the end of the
// input, because the parser also ends a document at a line that is indented less than the first,
// and reports that mistake only on the next call. kio.ByteReader makes one call, and so would
// drop the remaining lines in silence.
func parseYAML(source string) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(source)); ; {
		root := new(yaml.Node)
		switch err := decoder.Decode(root); {
		case errors.Is(err, io.EOF):
			return roots, nil
		case err != nil:
			return nil, err
		case root.Content[0].ShortTag() != yaml.NodeTagNull:
			roots = append(roots, root)
		}
	}
}
