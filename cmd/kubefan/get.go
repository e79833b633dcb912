package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubefan/kubefan/internal/cli/get"
)

func newGetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get KIND[/NAME][,...] [NAME...]",
		Short: "Print objects of several kinds and namespaces, in one request",
		Long: fmt.Sprintf(`Print objects of several kinds and namespaces. A gateway answers in one request,
and a plain cluster in one for each kind and namespace. What cannot be read is
reported after the rest, and the exit status is then 1.

Examples:
  %[1]s get pods,deploy,secret/db -n a -n b -l app=web
  %[1]s get all -A -o name
  %[1]s get pods,events --view mine
  %[1]s get configmaps one two -o yaml`, programName()),
	}
	newReadFlags().bind(cmd, get.Run)
	return cmd
}
