package garbage

import (
	"fmt"
	"io"
	"strings"

	"github.com/kubefan/kubefan/internal/cli"
)

// writeTree prints each object below its owners. An object with several owners appears below each,
// but its own dependents only the first time, since the output could otherwise grow exponentially.
func (d *diagram) writeTree(out io.Writer) {
	written := map[*vertex]bool{}
	var write func(e edge, branch, indent string, above *vertex)
	write = func(e edge, branch, indent string, above *vertex) {
		line := e.name
		if e.namespace != "" && (above == nil || above.namespace != e.namespace) {
			line += " -n " + e.namespace
		}
		var notes []string
		if e.blocks {
			notes = append(notes, "blocks")
		}
		if written[e.vertex] {
			notes = append(notes, "see above")
		} else if e.note != "" {
			notes = append(notes, e.note)
		}
		if len(notes) > 0 {
			line += " (" + strings.Join(notes, "; ") + ")"
		}
		fmt.Fprintln(out, branch+cli.Escape(line))

		if written[e.vertex] {
			return
		}
		written[e.vertex] = true
		for i, dependent := range e.dependents {
			if i < len(e.dependents)-1 {
				write(dependent, indent+"├── ", indent+"│   ", e.vertex)
			} else {
				write(dependent, indent+"└── ", indent+"    ", e.vertex)
			}
		}
	}

	for _, v := range d.vertices {
		if !v.hasOwners {
			write(edge{vertex: v}, "", "", nil)
		}
	}
	// An object that is still not written is in a cycle of owners, or is owned by one that is.
	for _, v := range d.vertices {
		if !written[v] && len(v.dependents) > 0 {
			write(edge{vertex: v}, "", "", nil)
		}
	}
}
