package garbage

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/operator/collector"
	"github.com/kubefan/kubefan/internal/operator/ownership"
)

// GraphFormats are the values of GraphOptions.Output.
var GraphFormats = []string{"tree", "dot"}

// GraphOptions configure Graph.
type GraphOptions struct {
	collector.Options
	// Namespaces, if set, keeps only their objects, and what owns those.
	Namespaces []string
	Output     string

	Out     io.Writer
	Console *cli.Console
}

// Graph prints the objects that own or are owned.
func Graph(ctx context.Context, o GraphOptions) error {
	if !slices.Contains(GraphFormats, o.Output) {
		return fmt.Errorf("--output must be %s, not %q", strings.Join(GraphFormats, " or "), o.Output)
	}
	survey, err := takeSurvey(ctx, o.Options, o.Console)
	if err != nil {
		return err
	}
	f := newForest(survey.Graph, o.Namespaces)
	if len(f.vertices) == 0 {
		o.Console.Printf("no object has an owner")
	}
	out := bufio.NewWriter(o.Out)
	if o.Output == "dot" {
		f.writeDOT(out)
	} else {
		f.writeTree(out)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return incompleteness(survey)
}

// A forest is an ownership graph, laid out for printing.
type forest struct {
	vertices []*vertex // owners that were not seen come last
}

// A vertex is an object, or an owner that some refer to and that was not seen.
type vertex struct {
	id              int
	namespace, name string
	note            string
	hasOwners       bool
	dependents      []edge
}

type edge struct {
	*vertex
	blocks bool
}

func newForest(graph *ownership.Graph, namespaces []string) *forest {
	objects := graph.Objects()
	shown := map[*ownership.Object]*vertex{}
	var show func(*ownership.Object)
	show = func(o *ownership.Object) {
		if o == nil || shown[o] != nil {
			return
		}
		shown[o] = &vertex{namespace: o.Namespace, name: o.String(), note: noteOn(o), hasOwners: len(o.Owners) > 0}
		for _, ref := range o.Owners {
			show(graph.Owner(o, ref))
		}
	}
	for _, o := range objects {
		if len(o.Owners) > 0 && (len(namespaces) == 0 || slices.Contains(namespaces, o.Namespace)) {
			show(o)
		}
	}

	f := &forest{}
	var unseen []*vertex
	byClaim := map[[3]string]*vertex{}
	for _, o := range objects {
		if shown[o] == nil {
			continue
		}
		f.vertices = append(f.vertices, shown[o])
		for _, ref := range o.Owners {
			claim := [3]string{o.Namespace, ownership.OwnerName(ref), string(ref.UID)}
			owner := shown[graph.Owner(o, ref)]
			if owner == nil {
				if byClaim[claim] == nil {
					byClaim[claim] = &vertex{namespace: o.Namespace, name: ownership.OwnerName(ref), note: noteOnUnseen(graph, o, ref)}
					unseen = append(unseen, byClaim[claim])
				}
				owner = byClaim[claim]
			}
			owner.dependents = append(owner.dependents, edge{shown[o], o.Blocks(ref.UID)})
		}
	}
	f.vertices = append(f.vertices, unseen...)
	for i, v := range f.vertices {
		v.id = i
	}
	return f
}

func noteOn(o *ownership.Object) string {
	switch {
	case !o.Terminating:
		return ""
	case len(o.Finalizers) == 0:
		return "terminating"
	default:
		return "terminating: " + strings.Join(o.Finalizers, ", ")
	}
}

func noteOnUnseen(graph *ownership.Graph, o *ownership.Object, ref metav1.OwnerReference) string {
	if owner := graph.Find(ref); owner != nil && owner.Namespace != "" && owner.Namespace != o.Namespace {
		return "invalid: it is in the namespace " + owner.Namespace
	}
	return "not seen"
}

// writeTree lists the dependents of an object under the first of its owners only, or the
// output could grow exponentially.
func (f *forest) writeTree(out io.Writer) {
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

	for _, v := range f.vertices {
		if !v.hasOwners {
			write(edge{vertex: v}, "", "", nil)
		}
	}
	// What is left is in a cycle, or below one.
	for _, v := range f.vertices {
		if !written[v] && len(v.dependents) > 0 {
			write(edge{vertex: v}, "", "", nil)
		}
	}
}

// dotText keeps Graphviz from reading a quote, an escape such as \N, or an entity.
var dotText = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `&`, `&amp;`)

// writeDOT draws an arrow from each owner to each dependent, in bold if that blocks it.
func (f *forest) writeDOT(out io.Writer) {
	fmt.Fprintln(out, "digraph ownership {\n  rankdir=LR;\n  node [shape=box];")
	for _, v := range f.vertices {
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
	for _, v := range f.vertices {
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
