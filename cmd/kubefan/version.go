package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubefan/kubefan/internal/cli"
	"github.com/kubefan/kubefan/internal/kube/buildinfo"
)

func newVersionCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the version of this binary",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if output != "" {
				return cli.PrintDocument(cmd.OutOrStdout(), output, buildinfo.Read())
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), programName(), buildinfo.Read())
			return err
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "One of json, yaml. Default: one line.")
	completeFlag(cmd, "output", cobra.FixedCompletions(cli.DocumentFormats, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
