package inject

import (
	"context"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readAll returns the documents of the files, in order. It reads them in a goroutine so that it
// can return when ctx ends, since a read from a terminal or a pipe cannot be interrupted.
func readAll(ctx context.Context, files []string, stdin io.Reader) ([]*document, error) {
	if len(files) == 0 {
		files = []string{"-"}
	}
	var documents []*document
	done := make(chan error, 1)
	go func() {
		for _, file := range files {
			more, err := read(file, stdin)
			if err != nil {
				done <- err
				return
			}
			documents = append(documents, more...)
		}
		done <- nil
	}()
	select {
	case err := <-done:
		return documents, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func read(file string, stdin io.Reader) (documents []*document, err error) {
	var text string
	if file == "-" {
		file = "standard input"
		text, err = readText(stdin)
	} else {
		text, err = readTextFile(file)
	}
	if err != nil {
		return nil, err
	}
	sections, err := split(file, text)
	if err != nil {
		return nil, err
	}
	for _, s := range sections {
		more, err := s.documents()
		if err != nil {
			return nil, err
		}
		documents = append(documents, more...)
	}
	return documents, nil
}

func readTextFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return readText(file)
}

// readText drops a byte-order mark, and converts text that has UTF-16's mark to UTF-8.
func readText(r io.Reader) (string, error) {
	text, err := io.ReadAll(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	return string(text), err
}
