package get

import (
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/kubefan/kubefan/internal/cli"
)

// Formats are the values of Options.Output, besides the empty one for a table.
var Formats = []string{"wide", "name", "json", "yaml"}

// A printer writes objects in the shapes that kubectl gives them.
type printer struct {
	out               io.Writer
	withEvents        bool
	withManagedFields bool

	// At most one of tables and encode is set. With neither, the printer writes names.
	tables    *tables
	encode    cli.Encoder
	separator string // starts each document of a stream
}

func newPrinter(o Options, watching, manyNamespaces bool) (*printer, error) {
	p := &printer{out: o.Out, withEvents: o.OutputWatchEvents, withManagedFields: o.ShowManagedFields}
	switch o.Output {
	case "", "wide":
		p.tables = &tables{out: o.Out, withEvents: watching, withNamespaces: manyNamespaces, wide: o.Output == "wide", byKind: map[schema.GroupKind]*table{}}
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
func (p *printer) printList(objects []object) error {
	if p.encode == nil {
		return p.printEach(added(objects))
	}
	items := make([]any, len(objects))
	for i, o := range objects {
		items[i] = p.contentOf(o.Unstructured)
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
	if p.tables != nil {
		return p.tables.print(events)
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
		line := nameOf(e.object.Unstructured)
		if p.withEvents {
			line = string(e.change) + " " + line
		}
		return []byte(cli.Escape(line) + "\n"), nil
	}
	content := p.contentOf(e.object.Unstructured)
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
