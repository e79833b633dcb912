package garbage

import (
	"fmt"
	"io"
	"strings"

	"github.com/kubefan/kubefan/internal/cli"
)

// dotText escapes what has a meaning in a Graphviz label: a quote, an escape such as \N, or an entity.
var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

// writeDOT draws an arrow from each owner to each dependent, in bold if the dependent holds up
// a foreground deletion of the owner.
func (d *diagram) writeDOT(out io.Writer) {
	fmt.Fprintln(out, "digraph ownership {\n  rankdir=LR;\n  node [shape=box];")
	for _, v := range d.vertices {
		var lines []string
		for _, line := range []string{v.name, v.namespace, v.note} {
			if line != "" {
				lines = append(lines, dotText.Replace(cli.Escape(line)))
			}
		}
		style := ""
		if v.note != "" {
			style = ", style=dashed"
		}
		fmt.Fprintf(out, "  n%d [label=\"%s\"%s];\n", v.id, strings.Join(lines, `\n`), style)
	}
	for _, v := range d.vertices {
		for _, dependent := range v.dependents {
			style := ""
			if dependent.blocks {
				style = " [style=bold]"
			}
			fmt.Fprintf(out, "  n%d -> n%d%s;\n", v.id, dependent.id, style)
		}
	}
	fmt.Fprintln(out, "}")
}
