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
	d := newDiagram(survey.Graph, o.Namespaces)
	if len(d.vertices) == 0 {
		o.Console.Printf("no object has an owner")
	}
	out := bufio.NewWriter(o.Out)
	if o.Output == "dot" {
		d.writeDOT(out)
	} else {
		d.writeTree(out)
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return errIfIncomplete(survey)
}

// A diagram is the part of an ownership graph that is to be printed, with edges from owners to dependents.
type diagram struct {
	vertices []*vertex // owners that were not seen come last
}

// A vertex is an object, or an owner that objects refer to but that was not found in the cluster.
type vertex struct {
	id              int
	namespace, name string
	note            string // such as "terminating"; empty for an ordinary object
	hasOwners       bool
	dependents      []edge
}

// An edge leads from an owner to one of its dependents.
type edge struct {
	*vertex
	blocks bool // the dependent holds up a foreground deletion of the owner
}

// newDiagram takes the objects in the namespaces that have owners, and all that owns them in turn.
func newDiagram(graph *ownership.Graph, namespaces []string) *diagram {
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

	d := &diagram{}
	var unseen []*vertex
	type reference struct{ namespace, name, uid string }
	unseenByReference := map[reference]*vertex{}
	for _, o := range objects {
		if shown[o] == nil {
			continue
		}
		d.vertices = append(d.vertices, shown[o])
		for _, ref := range o.Owners {
			key := reference{o.Namespace, ownership.OwnerName(ref), string(ref.UID)}
			owner := shown[graph.Owner(o, ref)]
			if owner == nil {
				if unseenByReference[key] == nil {
					unseenByReference[key] = &vertex{namespace: o.Namespace, name: ownership.OwnerName(ref), note: noteOnUnseen(graph, o, ref)}
					unseen = append(unseen, unseenByReference[key])
				}
				owner = unseenByReference[key]
			}
			owner.dependents = append(owner.dependents, edge{shown[o], o.Blocks(ref.UID)})
		}
	}
	d.vertices = append(d.vertices, unseen...)
	for i, v := range d.vertices {
		v.id = i
	}
	return d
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

// noteOnUnseen says why one of o's references leads to no object.
func noteOnUnseen(graph *ownership.Graph, o *ownership.Object, ref metav1.OwnerReference) string {
	if owner := graph.Find(ref); owner != nil && owner.Namespace != "" && owner.Namespace != o.Namespace {
		return "invalid: it is in the namespace " + owner.Namespace
	}
	return "not seen"
}
