// Package get is kubefan get and kubefan watch, and the shell completion of their arguments.
//
// Both commands parse their arguments into targets, look the targets' kinds up in the cluster's
// discovery, and make a query of each target in each namespace. One bulk request reads all the
// queries. Watch then follows each of them from the state that was read.
package get

import (
	"io"

	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/kubefan/kubefan/internal/cli"
)

// Options configure Run and Watch. Most fields are flags, and their help in cmd/kubefan explains them.
type Options struct {
	// Args name the objects, as in "pods,deploy,secret/db" or "pods", "a", "b".
	Args []string

	// View is the name of one of a gateway's views, or empty.
	View string

	Namespaces                   []string
	AllNamespaces                bool
	LabelSelector, FieldSelector string

	Output            string
	OutputWatchEvents bool
	ShowManagedFields bool

	Connection *genericclioptions.ConfigFlags
	Out        io.Writer
	Console    *cli.Console
}

// readsAllNamespaces is also true of a view with no namespace named, since a view is what narrows the read.
func (o Options) readsAllNamespaces() bool {
	return o.AllNamespaces || o.View != "" && len(o.Namespaces) == 0
}
