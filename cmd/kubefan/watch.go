package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubefan/kubefan/internal/cli/get"
)

func newWatchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch KIND[/NAME][,...] [NAME...]",
		Short: "Follow objects of several kinds and namespaces, on one socket",
		Long: fmt.Sprintf(`Print objects of several kinds and namespaces, and then their changes, until
Ctrl-C. A gateway sends them all on one socket, and a plain cluster in one watch
for each kind and namespace. What cannot be watched is reported, the rest go on,
and the exit status is then 1.

Examples:
  %[1]s watch pods,deploy,secret/db -n a -n b -l app=web
  %[1]s watch nodes,pods -A -o json --output-watch-events`, programName()),
	}
	f := newReadFlags()
	f.output.BoolVar(&f.OutputWatchEvents, "output-watch-events", false, "With --output, say whether each object was ADDED, MODIFIED or DELETED. The table always does.")
	f.bind(cmd, get.Watch)
	return cmd
}
