package main

import (
	"context"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/cli/get"
)

const viewUsage = "A view of the gateway: mine, namespaces/SELECTOR or node/NAME."

// readFlags are the flags that get and watch share.
type readFlags struct {
	get.Options
	sections cliflag.NamedFlagSets
	output   *pflag.FlagSet
}

func newReadFlags() *readFlags {
	f := &readFlags{Options: get.Options{Connection: genericclioptions.NewConfigFlags(true)}}

	fs := f.sections.FlagSet("selection")
	fs.StringSliceVarP(&f.Namespaces, "namespace", "n", nil, "A namespace to read. Repeat it, or use commas, for several. Default: the context's.")
	fs.BoolVarP(&f.AllNamespaces, "all-namespaces", "A", false, "Read every namespace, whatever --namespace says.")
	fs.StringVar(&f.View, "view", "", viewUsage+" With no --namespace, all of it is read.")
	fs.StringVarP(&f.LabelSelector, "selector", "l", "", "A label selector, such as app=web. It narrows kinds, not named objects.")
	fs.StringVar(&f.FieldSelector, "field-selector", "", "A field selector, such as spec.nodeName=n1. Every kind must support its fields.")

	f.output = f.sections.FlagSet("output")
	f.output.StringVarP(&f.Output, "output", "o", "", "One of "+strings.Join(get.Formats, ", ")+". Default: a table.")
	f.output.BoolVar(&f.ShowManagedFields, "show-managed-fields", false, "Keep managedFields in JSON and YAML.")

	f.Connection.Namespace = nil // kubectl's flag takes only one
	f.Connection.AddFlags(f.sections.FlagSet("connection"))
	return f
}

// bind gives cmd the flags, and has it call run.
func (f *readFlags) bind(cmd *cobra.Command, run func(context.Context, get.Options) error) {
	addSections(cmd, f.sections)
	completeFlag(cmd, "output", cobra.FixedCompletions(get.Formats, cobra.ShellCompDirectiveNoFileComp))
	completeViews(cmd)
	completeContexts(cmd, f.Connection)
	completeFromCluster(cmd, &f.Options)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// client-go logs the errors that it also returns, and not always escaped.
		klog.SetLogger(logr.Discard())
		f.Args, f.Out, f.Console = args, cmd.OutOrStdout(), cli.NewConsole(programName(), cmd.ErrOrStderr())
		return run(cmd.Context(), f.Options)
	}
}
