package get

import (
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubefan/kubefan/internal/cli"
)

// Formats are the values of Options.Output, besides the empty one for a table.
var Formats = []string{"name", "json", "yaml"}

// A printer writes objects in the shapes that kubectl gives them.
type printer struct {
	out               io.Writer
	withEvents        bool
	withManagedFields bool

	// At most one of table and encode is set. With neither, the printer writes names.
	table     *table
	encode    cli.Encoder
	separator string // starts each document of a stream
}

func newPrinter(o Options, watching, manyNamespaces bool) (*printer, error) {
	p := &printer{out: o.Out, withEvents: o.OutputWatchEvents, withManagedFields: o.ShowManagedFields}
	switch o.Output {
	case "":
		p.table = &table{out: cli.NewTable(o.Out), withEvents: watching, withNamespaces: manyNamespaces}
	case "name":
	default:
		var err error
		if p.encode, err = cli.EncoderFor(o.Output); err != nil {
			return nil, fmt.Errorf("--output must be one of %s, not %q", strings.Join(Formats, ", "), o.Output)
		}
		if watching && o.Output == "yaml" {
			p.separator = "---\n"
		}
	}
	return p, nil
}

// printList prints objects as one List, where the format has such a thing.
func (p *printer) printList(objects []*unstructured.Unstructured) error {
	if p.encode == nil {
		return p.printEach(added(objects))
	}
	items := make([]any, len(objects))
	for i, object := range objects {
		items[i] = p.contentOf(object)
	}
	document, err := p.encode(map[string]any{
		"apiVersion": "v1", "kind": "List", "metadata": map[string]any{"resourceVersion": ""}, "items": items,
	})
	if err == nil {
		_, err = p.out.Write(document)
	}
	return err
}

// printEach prints a line or a document for each event.
func (p *printer) printEach(events []event) error {
	if len(events) == 0 {
		return nil
	}
	if p.table != nil {
		return p.table.print(events)
	}
	for _, event := range events {
		text, err := p.format(event)
		if err != nil {
			return err
		}
		if _, err := p.out.Write(text); err != nil {
			return err
		}
	}
	return nil
}

func (p *printer) format(e event) ([]byte, error) {
	if p.encode == nil {
		line := nameOf(e.object)
		if p.withEvents {
			line = string(e.change) + " " + line
		}
		return []byte(cli.Escape(line) + "\n"), nil
	}
	content := p.contentOf(e.object)
	if p.withEvents {
		content = map[string]any{"type": string(e.change), "object": content}
	}
	document, err := p.encode(content)
	return append([]byte(p.separator), document...), err
}

func (p *printer) contentOf(object *unstructured.Unstructured) map[string]any {
	if !p.withManagedFields {
		object.SetManagedFields(nil)
	}
	return object.Object
}

// nameOf returns a name that kubectl takes as an argument, such as deployment.apps/web.
func nameOf(object *unstructured.Unstructured) string {
	// Given the whole object, the printer would refuse one with a field named items, as a list.
	var line strings.Builder
	_ = new(printers.NamePrinter).PrintObj(identityOf(object), &line) // fails only for an object with no kind
	return strings.TrimSuffix(line.String(), "\n")
}
